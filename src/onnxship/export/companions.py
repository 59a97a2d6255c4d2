"""The config, tokenizer and processor files that go into a release, less any local path or access token."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from google.protobuf.message import DecodeError
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import BadInput
from onnxship.core.model_files import VOCABULARIES, language_model_files, matching
from onnxship.core.paths import LOCAL_PATH
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.speech_recognition import SpeechRecognition

ACCESS_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{30,}")
NAMES_A_PLACE = re.compile(r"((?<!pro)file|_path|dir|directory|folder)s?$")
"""Under such a key, a relative path counts too."""
OWN_TEXTS = re.compile(r"^(id2label|label2id|chat_template|added_tokens_decoder|prompts)$|special_tokens$")
"""These change the model's answers, and are never touched."""
LIKELY_OWN_TEXTS = re.compile(r"(token|label|label_name|classe|prompt|prefix)s?$|^id2|2id$|label_map$")
"""Here a text such as /m/09x0r or /no_think is the model's own, and only what is surely a path goes."""
SURELY_A_PATH = re.compile(
    r"^(~|\.\.?|/(home|Users|root|tmp|mnt|var|opt|srv|data|scratch|content|kaggle|work\w*))/|^[A-Za-z]:[\\/]|\.\w+$"
)
ONLY_TOKENS = (*VOCABULARIES, "tokenizer.json", "added_tokens.json", "alphabet.json", "modules.json")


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


def clean_files(folder: Path) -> None:
    """Libraries save whatever they were called with, and training scripts add their arguments to a config."""
    for path in folder.rglob("*.json"):
        if not matching([path.name], ONLY_TOKENS):
            with suppress(ValueError):  # No library reads such a file.
                if (clean := cleaned(stored := json.loads(path.read_bytes()))) != stored:
                    path.write_text(json.dumps(clean, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    for path in (*folder.glob("*.model"), *folder.glob("*.spm")):
        _clean_sentencepiece(path)


def cleaned(value: Any, key: str = "") -> Any:
    """A JSON value without the entries, at any depth, that hold a path or a token."""
    if OWN_TEXTS.search(key):
        return value
    if isinstance(value, list):
        return [cleaned(item, key) for item in value if not _is_private(item, key)]
    if isinstance(value, dict):
        # What a key says of its value holds at any depth below it.
        outer = key if NAMES_A_PLACE.search(key) or LIKELY_OWN_TEXTS.search(key) else ""
        return {
            name: cleaned(item, outer or name)
            for name, item in value.items()
            if not (_is_private(name, outer) or _is_private(item, outer or _key_of_one_text(name)))
        }
    return value


def _key_of_one_text(key: str) -> str:
    """A single text under a key such as `labels` is not the list of labels, but may be where to find it."""
    return "" if LIKELY_OWN_TEXTS.search(key) and key.endswith("s") else key


def _is_private(value: object, key: str) -> bool:
    if not isinstance(value, str):
        return False
    if key.endswith("name_or_path") or ACCESS_TOKEN.search(value):
        return True
    if NAMES_A_PLACE.search(key):
        return "/" in value or "\\" in value
    paths = LOCAL_PATH.findall(value) if not OWN_TEXTS.search(key) else []
    return any(map(SURELY_A_PATH.search, paths)) if LIKELY_OWN_TEXTS.search(key) else bool(paths)


def _clean_sentencepiece(path: Path) -> None:
    """Such a model keeps the paths of the texts that it was trained on."""
    try:
        model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())  # type: ignore[attr-defined]
    except DecodeError:  # tiktoken's files have this suffix too.
        return
    before = model.ByteSize()
    for field in ("input", "model_prefix", "seed_sentencepieces_file"):
        model.trainer_spec.ClearField(field)
    for rules in (model.normalizer_spec, model.denormalizer_spec):
        if rules.normalization_rule_tsv:
            rules.ClearField("normalization_rule_tsv")
    if model.pieces and model.ByteSize() != before:
        path.write_bytes(model.SerializeToString())
