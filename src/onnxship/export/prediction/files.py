"""Writing a release's predict.py, with its settings and the list of what it needs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

from onnxship.core.errors import tolerated
from onnxship.core.manifest import PREDICTOR, REQUIREMENTS
from onnxship.core.model_files import update_json
from onnxship.data import builtin
from onnxship.export.network import Exportable
from onnxship.export.prediction.bundle import bundle, libraries_of
from onnxship.export.prediction.library import Library
from onnxship.export.prediction.raw_answers import RawInput, attempt, final_answer
from onnxship.gate.answers import as_json, difference
from onnxship.gate.distance import RMS_TOLERANCE
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import is_timm
from onnxship.pipelines.pipeline import Pipeline
from onnxship.pipelines.readers.picture import spans_in
from onnxship.pipelines.readers.text import ODD_TEXT
from onnxship.pipelines.selection import Selection
from onnxship.predict.base import SETTINGS_FILE, Predictor
from onnxship.predict.boxes import Detector
from onnxship.predict.ctc import CtcTranscriber
from onnxship.predict.entities import Tagger
from onnxship.predict.fill_mask import MaskFiller
from onnxship.predict.generation import Generator
from onnxship.predict.labels import WithLabels, class_names
from onnxship.predict.maps import DepthEstimator, Segmenter
from onnxship.predict.picture import PersonModel
from onnxship.predict.questions import Answerer
from onnxship.predict.tokenizer import PlainTokenizer, WithTokenizer
from onnxship.predict.zero_shot_pictures import ZeroShotDetector

# tokenizers 1.0 has another interface.
PACKAGES = {"PIL": "pillow", "vision": "pillow", "speech": "torchaudio", "tokenizers": "tokenizers>=0.23,<1"}
"""By the names that modules have, and that transformers gives its optional libraries."""
FOR_N_GRAMS, FOR_SENTENCEPIECE = ("pyctcdecode", "kenlm"), ("sentencepiece", "protobuf")
NEEDS_TORCH = f"This model's processor needs torch, and so does {PREDICTOR}."
TAKES_TENSORS = (
    f"The inputs are made by the publisher's own function, so {PREDICTOR} takes the tensors that it returns."
)
OWN_CODE = f"The tokenizer or processor is code of its author's, so {PREDICTOR} needs trust_remote_code=True."
OWN_ANSWERS = (
    f"The image processor reads the outputs in a way of its own, so {PREDICTOR} gives them as they are."
)


@dataclass(frozen=True)
class Prediction:
    library: Library
    notes: list[str]

    @property
    def example_call(self) -> str:
        """Empty for a predictor that takes tensors, or whose place the user's own file takes."""
        kind = self.library.kind
        if self.library.is_replaced:
            return ""
        options = (f"{name}={json.dumps(value)}" for name, value in kind.example_options.items())
        given = kind.example and (self.library.task.reader.example_input or kind.example)
        return ", ".join([json.dumps(given), *options]) if given else ""


def write_predictor(task: HubTask, model: Exportable, selection: Selection, folder: Path) -> Prediction:
    """`folder` has the release's tokenizer and processor already."""
    graphs = model.pipeline.graphs_for(model.networks[0].name)
    library = Library(task, model, Predictor, {"format_version": 1, "graphs": graphs})
    if spans := spans_in([*selection.tuning, *selection.held_out]):
        library.settings["spans"] = spans
    notes, needs = ([TAKES_TENSORS], set()) if task.files.preprocess else _settle(library, folder)
    if "torch" in needs:
        notes.append(NEEDS_TORCH)
    _write_settings(library, folder)
    (folder / PREDICTOR).write_text(bundle(library.kind), encoding="utf-8")
    packages = {PACKAGES.get(name, name) for name in ("onnxruntime", *needs, *libraries_of(library.kind))}
    (folder / REQUIREMENTS).write_text("".join(f"{name}\n" for name in sorted(packages)), encoding="utf-8")
    return Prediction(library, notes)


def write_settings_afterwards(task: HubTask, graph: str, folder: Path) -> None:
    """For a release from before predict.py, whose one `graph` answers in one call. No model is at hand."""
    model = Exportable(Pipeline(measures={}), [])
    library = Library(task, model, Predictor, {"format_version": 1, "graphs": [graph]})
    _settle(library, folder)
    _write_settings(library, folder)


def _settle(library: Library, folder: Path) -> tuple[list[str], set[str]]:
    """Choose the predictor and its settings. Gives the release's notes, and the libraries that it loads."""
    reader, head, settings, notes = library.task.reader, library.task.head, library.settings, []
    library.kind = head.predictor or reader.predictor
    settings |= reader.predict_settings | head.predict_settings | library.model.predict_settings
    parts, needs = library.processors, set()
    if library.kind is CtcTranscriber and not settings["frame_samples"]:
        settings["frame_samples"] = attempt(library.frame_samples)
    if issubclass(library.kind, WithTokenizer):
        tokenizer = library.load("AutoTokenizer", folder)
        settings |= {"max_length": reader.max_length, "tokenizer": _of_tokenizer(tokenizer, library, folder)}
        if settings["tokenizer"]["is_plain"]:
            needs.add("tokenizers")
        else:
            parts.append(tokenizer)
            needs.update(FOR_SENTENCEPIECE if any((*folder.glob("*.model"), *folder.glob("*.spm"))) else ())
        # Only a fast tokenizer tells where a token stands in the text.
        if library.kind in (Tagger, Answerer) and not tokenizer.is_fast:
            library.kind = reader.predictor
    if issubclass(library.kind, WithLabels) and (labels := _labels(library.task, library.model)):
        settings["labels"] = labels
    if not all(type(part).__module__.startswith("transformers.") for part in parts):
        settings["own_code"] = True
        notes.append(OWN_CODE)
    elif library.kind in (Detector, DepthEstimator, Segmenter) and _answers_otherwise(library, folder):
        library.kind = reader.predictor
        notes.append(OWN_ANSWERS)
    return notes, {*needs, *_needs(library, parts)}


def _write_settings(library: Library, folder: Path) -> None:
    update_json(folder / SETTINGS_FILE, {"predictor": library.kind.__name__, **library.settings})


def _of_tokenizer(tokenizer: Any, library: Library, folder: Path) -> dict[str, Any]:
    task, writes = library.task, issubclass(library.kind, Generator | MaskFiller)
    names = ("padding_side", "truncation_side", "unk_token_id", "mask_token", "mask_token_id")
    pads = (tokenizer.pad_token_id, task.head.config.get("pad_token_id"), 0)
    return {name: getattr(tokenizer, name) for name in names} | {
        "pad_token_id": next(token for token in pads if token is not None),
        "special_ids": sorted(tokenizer.all_special_ids),
        "is_plain": task.reader.has_plain_tokenizer and _is_plain(tokenizer, folder, writes=writes),
    }


def _is_plain(tokenizer: Any, folder: Path, *, writes: bool) -> bool:
    """Whether tokenizer.json alone reads and writes as transformers does, whose classes may overrule it."""
    if not (tokenizer.is_fast and (folder / "tokenizer.json").exists()):
        return False

    def shown_by(one: Any, texts: Sequence[str]) -> list[Any]:
        (found,) = one(*texts).encodings
        text = one.decode(found.ids, skip_special_tokens=True) if writes else None
        return [found.ids, found.type_ids, found.offsets, one.convert_tokens_to_string(found.tokens), text]

    tried = [ODD_TEXT], [" a ".join(tokenizer.get_added_vocab())], builtin.sentences()[:2]
    with tolerated("Reading tokenizer.json alone"):
        plain = PlainTokenizer(folder, tokenizer.truncation_side)
        return all(shown_by(plain, texts) == shown_by(tokenizer, texts) for texts in tried)
    return False


def _labels(task: HubTask, model: Exportable) -> list[str] | None:
    """Where config.json does not hold them, as for timm's ImageNet classes."""
    labels, config = list(task.head.labels), getattr(model.original, "config", None)
    if config and is_timm(task.head.config):
        labels = [config.id2label[index] for index in range(len(labels))]
    return None if labels == class_names(task.head.config) else labels


def _answers_otherwise(library: Library, folder: Path) -> bool:
    """Each image processor has its own code for the last step. Ours is the usual one, and this tries it."""
    picture = builtin.small_picture(0)
    if (final := attempt(final_answer, library, RawInput("", picture))) is None:
        return False
    _write_settings(library, folder)
    model: Any = library.kind(folder, files={})
    found = difference(
        final.expected, as_json(model.answer(library.outputs(picture), builtin.SMALL, **final.options))
    )
    return not found.same or (found.error or 0) > RMS_TOLERANCE


def _needs(library: Library, parts: list[Any]) -> Iterator[str]:
    for part in parts:
        yield f"transformers>={transformers.__version__},<6"
        # transformers marks what a class needs. One that resizes without Pillow uses torchvision.
        yield from (it for it in getattr(type(part), "__backends", ()) if isinstance(it, str))
        if getattr(part, "backend", None) == "torchvision" or hasattr(part, "video_processor"):
            yield from ("torch", "torchvision")
        if getattr(part, "chat_template", None):
            yield "jinja2"
    if is_timm(library.task.head.config):
        yield from ("timm", "torch")
    if library.kind in (PersonModel, ZeroShotDetector):  # Their processors warp or blur with it.
        yield "scipy"
    if library.settings.get("has_language_model"):
        yield from FOR_N_GRAMS
