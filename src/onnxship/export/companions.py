"""The config, tokenizer and processor files that go into a release."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from sentencepiece import SentencePieceProcessor

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import BadInput
from onnxship.core.model_files import VOCABULARIES, language_model_files, matching
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.speech_recognition import SpeechRecognition


def copy_companions(checkpoint: Checkpoint, target: Path, *, trust_remote_code: bool) -> None:
    """Copy them as they are, so that the libraries that read the checkpoint also read the release.

    A file whose name only looks like a vocabulary's, such as a pickled xgb.model, stays behind.
    """
    names, folder = set(checkpoint.companions), checkpoint.folder
    if doubtful := matching(names, VOCABULARIES):
        names -= set(doubtful) - _read_by_the_tokenizer(folder, doubtful, trust_remote_code)
    if checkpoint.task == SpeechRecognition.name:  # A CTC model's vocabulary is read without a tokenizer.
        names.update(matching(checkpoint.companions, ["vocab.json"]))
    else:
        names -= set(language_model_files(names))
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, target / name)


def check_companions(task: HubTask, target: Path, samples: Sequence[Sample[Any]]) -> None:
    """The copies alone must turn raw input into the same tensors as the checkpoint."""
    settings = task.settings.model_copy(update={"max_length": task.reader.tested_length})
    copy = task.reopened(task.files.model_copy(update={"folder": target}), settings)
    for sample in samples:
        ours, theirs = copy.reader.encode([sample]).tensors, task.reader.encode([sample]).tensors
        if ours.keys() != theirs.keys() or not all(np.array_equal(ours[name], theirs[name]) for name in ours):
            raise BadInput(
                f"The tokenizer or processor of {task.files.source} needs files other than the "
                "usual ones. Load it and save it into the checkpoint with save_pretrained()."
            )


def _read_by_the_tokenizer(folder: Path, names: list[str], trust_remote_code: bool) -> set[str]:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=trust_remote_code, local_files_only=True
        )
    except Exception:  # There is none, or it is the user's own class, or it needs a phonemizer.
        has_one = (folder / "tokenizer_config.json").exists()
        return {name for name in names if has_one and name in VOCABULARIES}
    opened = {
        Path(it).name for key, it in tokenizer.init_kwargs.items() if "file" in key and isinstance(it, str)
    }
    read = {*tokenizer.vocab_files_names.values(), *opened}.intersection(names)
    if (folder / "tokenizer.json").exists() and tokenizer.is_fast:
        # It reads that file alone, and only other libraries read the SentencePiece model beside it.
        read -= {name for name in matching(read, ["*.model"]) if not _is_sentencepiece(folder / name)}
    return read


def _is_sentencepiece(path: Path) -> bool:
    with suppress(RuntimeError):
        return SentencePieceProcessor(model_file=str(path)).vocab_size() > 0
    return False
