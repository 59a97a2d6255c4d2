"""Finding a checkpoint's task among the files of this package."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.model_files import ONNX_INTERFACE, read_json
from onnxship.core.subclasses import subclasses_in
from onnxship.pipelines.base.hub_task import HubTask, TaskSettings
from onnxship.pipelines.base.image import is_timm
from onnxship.pipelines.base.preprocess import with_preprocessing
from onnxship.pipelines.image_classification import ImageClassification
from onnxship.pipelines.image_features import ImageFeatures
from onnxship.pipelines.text_embeddings import TextEmbeddings, output_of_modules
from onnxship.pipelines.zero_shot_images import ZeroShotImages, has_two_towers
from onnxship.settings.records import UserFiles

TASKS: list[type[HubTask[Any]]] = subclasses_in("onnxship.pipelines", HubTask)
TASK_NAMES = {name for kind in TASKS for name in (kind.name, *kind.aliases)}
PIPELINE_NAMES = {kind.name for kind in TASKS if kind.has_pipeline}
OTHERWISE = "A model for any other task can ship as your own network, with --factory."


def open_task(files: UserFiles, settings: TaskSettings) -> HubTask[Any]:
    """The task that the user named, or else the one that the checkpoint was saved for."""
    if settings.task is None:
        kind = _detect(files.folder)
    else:
        kind = task_named(settings.task, read_json(files.folder / "config.json"))
    task = kind(files, settings)
    return with_preprocessing(task) if files.preprocess else task


def task_named(name: str, config: Mapping[str, Any]) -> type[HubTask[Any]]:
    for kind in TASKS:
        if name in (kind.name, *kind.aliases) and kind.suits(config):
            return kind
    raise BadInput(f"onnxship has no task '{name}'. {did_you_mean(name, TASK_NAMES)} {OTHERWISE}")


def _detect(folder: Path) -> type[HubTask[Any]]:
    if output_of_modules(folder):
        return TextEmbeddings
    config = read_json(folder / "config.json")
    if is_timm(config):
        has_head = config.get("num_classes") and config.get("architectures") != ["TimmWrapperModel"]
        return ImageClassification if has_head else ImageFeatures
    architecture = (config.get("architectures") or [""])[0]
    encoder = config["encoder"] if isinstance(config.get("encoder"), dict) else {}
    modality = _modality({*config, *encoder, *read_json(folder / "preprocessor_config.json")})
    if (folder / ONNX_INTERFACE).exists():  # One file cannot be all of a model that has several graphs.
        if modality == "image" and architecture.endswith("Model"):
            return ImageFeatures
    elif has_two_towers(config):
        return ZeroShotImages
    for kind in TASKS:
        if kind.modality == modality and kind.fits(architecture):
            return kind
    found = f"a {architecture}, which fits none of onnxship's tasks" if architecture else "no architecture"
    names = ", ".join(dict.fromkeys(kind.name for kind in TASKS))
    raise BadInput(
        f"config.json names {found}. If one of these applies, pass it as --task: {names}. {OTHERWISE}"
    )


def _modality(keys: set[str]) -> str:
    if keys & {"sampling_rate", "num_mel_bins", "conv_stride", "feature_projection_input_dim"}:
        return "audio"
    return "image" if keys & {"image_mean", "image_processor_type", "num_channels", "image_size"} else "text"
