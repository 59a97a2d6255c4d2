"""What differs by task, one file each: how rows become tensors, and how answers are compared."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.model_files import read_json
from onnxship.pipelines.audio_classification import AudioClassification
from onnxship.pipelines.base.hub_task import TaskType
from onnxship.pipelines.base.image import is_timm
from onnxship.pipelines.fill_mask import FillMask
from onnxship.pipelines.image_classification import ImageClassification
from onnxship.pipelines.image_features import ImageFeatures
from onnxship.pipelines.question_answering import QuestionAnswering
from onnxship.pipelines.speech_recognition import SpeechRecognition
from onnxship.pipelines.speech_to_text import SpeechToText
from onnxship.pipelines.text_classification import TextClassification
from onnxship.pipelines.text_embeddings import TextEmbeddings, has_pooling
from onnxship.pipelines.text_generation import TextGeneration
from onnxship.pipelines.text_to_text import TextToText
from onnxship.pipelines.token_classification import TokenClassification
from onnxship.settings import Settings

TASK_TYPES: tuple[type[TaskType[Any]], ...] = (
    TextClassification,
    TokenClassification,
    QuestionAnswering,
    FillMask,
    TextEmbeddings,
    AudioClassification,
    SpeechRecognition,
    ImageClassification,
    ImageFeatures,
    TextGeneration,
    TextToText,
    SpeechToText,
)
BY_NAME = {name: kind for kind in reversed(TASK_TYPES) for name in (kind.name, *kind.aliases)}


def open_task(folder: Path, settings: Settings) -> TaskType[Any]:
    """The task that the user named, or else the one that the checkpoint was saved for."""
    kind = _detect(folder) if settings.task is None else task_type(settings.task)
    if kind is SpeechRecognition and read_json(folder / "config.json").get("is_encoder_decoder"):
        kind = SpeechToText  # The Hub has one tag for both.
    return kind(folder, settings)


def task_type(name: str) -> type[TaskType[Any]]:
    if name not in BY_NAME:
        raise BadInput(f"onnxship has no task '{name}'. {did_you_mean(name, BY_NAME)}")
    return BY_NAME[name]


def _detect(folder: Path) -> type[TaskType[Any]]:
    if has_pooling(folder):
        return TextEmbeddings
    config = read_json(folder / "config.json")
    if is_timm(config):
        has_head = config.get("num_classes") and config.get("architectures") != ["TimmWrapperModel"]
        return ImageClassification if has_head else ImageFeatures
    architecture = (config.get("architectures") or [""])[0]
    modality = _modality(config.keys() | read_json(folder / "preprocessor_config.json").keys())
    for kind in TASK_TYPES:
        if kind.modality == modality and kind.fits(architecture):
            return kind
    found = f"a {architecture}, which fits none of onnxship's tasks" if architecture else "no architecture"
    names = ", ".join(dict.fromkeys(kind.name for kind in TASK_TYPES))
    raise BadInput(f"config.json names {found}. If one of these applies, pass it as --task: {names}.")


def _modality(keys: set[str]) -> str:
    if keys & {"sampling_rate", "num_mel_bins", "conv_stride", "feature_projection_input_dim"}:
        return "audio"
    return "image" if keys & {"image_mean", "image_processor_type", "num_channels", "image_size"} else "text"
