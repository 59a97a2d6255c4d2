"""Finding a checkpoint's task among the files of this package."""

import re
from pathlib import Path

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.manifest import README
from onnxship.core.model_files import ONNX_INTERFACE, read_json, read_processor, saved_class
from onnxship.core.subclasses import subclasses_in
from onnxship.hub.readme import read_front_matter
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Config, TaskSettings, is_timm, modality_of
from onnxship.pipelines.image_classification import ImageClassification
from onnxship.pipelines.image_features import ImageFeatures
from onnxship.pipelines.preprocess import PreprocessedTask
from onnxship.pipelines.readers.sentence_folder import ENCODERS, SentenceFolder
from onnxship.pipelines.text_classification import TextClassification
from onnxship.pipelines.text_embeddings import TextEmbeddings
from onnxship.settings.records import UserFiles

TASKS: list[type[Head]] = [kind for kind in subclasses_in("onnxship.pipelines", Head) if not kind.method]
"""A head with a `method` is a tower of another task's model."""
TASK_NAMES = {name for kind in TASKS for name in (kind.name, *kind.aliases)}
PIPELINE_NAMES = {kind.name for kind in TASKS if kind.has_pipeline}
OTHERWISE = "A model for any other task can ship as your own network, with --factory."


class NoTask(BadInput):
    """The checkpoint does not tell its task, and the user named none."""


def open_task(files: UserFiles, settings: TaskSettings) -> HubTask:
    """The task that the user named, or else the one that the checkpoint was saved for."""
    config = read_json(files.folder / "config.json")
    kind = task_named(settings.task, config) if settings.task else _detect(files.folder, config)
    head = kind(kind.reads(files, settings))
    return PreprocessedTask(head) if files.preprocess else HubTask(head)


def task_named(name: str, config: Config) -> type[Head]:
    named = [kind for kind in TASKS if name == kind.name] + [kind for kind in TASKS if name in kind.aliases]
    if not named:
        raise BadInput(f"onnxship has no task '{name}'. {did_you_mean(name, TASK_NAMES)} {OTHERWISE}")
    named.sort(key=lambda kind: not kind.claims(saved_class(config), config))
    return next((kind for kind in named if kind.suits(config)), named[0])


def choice_notes(task: HubTask) -> list[str]:
    """What the model card had to do with a task that the user did not name."""
    tag = None if task.settings.task else _tag_of(task.head.folder)
    usual = _by_architecture(task.head.folder, task.head.config)
    if tag in (None, *task.head.aliases, usual and usual.name):
        return []
    if tag == task.name:
        return [f"The task {tag} was chosen by the model card's pipeline_tag."]
    return [f"The task {task.name} was chosen by the architecture. The model card says {tag}."]


def _detect(folder: Path, config: Config) -> type[Head]:
    """The card can refine what the architecture says, or stand in for it. Cards are often wrong."""
    by_architecture, tag = _by_architecture(folder, config), _tag_of(folder)
    by_card = task_named(tag, config) if tag in TASK_NAMES else None
    if by_card and by_card.suits(config):
        refines = by_architecture is not None and issubclass(by_card, by_architecture)
        if refines or not (by_architecture or saved_class(config)):
            return by_card
    if by_architecture:
        return by_architecture
    found = saved_class(config) and f"a {saved_class(config)}, which fits none of onnxship's tasks"
    lacking = f" Its card names the task {tag}, which onnxship lacks." if tag and not by_card else ""
    names = ", ".join(sorted({kind.name for kind in TASKS}))
    raise NoTask(
        f"config.json names {found or 'no architecture'}.{lacking} "
        f"If one of these applies, pass it as --task: {names}. {OTHERWISE}"
    )


def _by_architecture(folder: Path, config: Config) -> type[Head] | None:
    sentence = SentenceFolder(folder)
    if sentence.followers or any(kind not in ENCODERS for kind, _ in sentence.modules):
        return TextClassification if sentence.is_cross_encoder else TextEmbeddings
    if is_timm(config):
        has_head = config.get("num_classes") and config.get("architectures") != ["TimmWrapperModel"]
        return ImageClassification if has_head else ImageFeatures
    architecture = saved_class(config)
    modality = modality_of(config, processor := read_processor(folder))
    if (folder / ONNX_INTERFACE).exists():  # One file cannot be all of a model that has several graphs.
        if modality == "image" and architecture.endswith("Model"):
            return ImageFeatures
    elif claiming := [kind for kind in TASKS if kind.claims(architecture, config)]:
        return claiming[0]
    fitting = [kind for kind in TASKS if kind.fits(architecture) and kind.suits(config)]
    is_bare = architecture.endswith("Model")
    if modality_of(config) == "text" and config.keys() & {"vocab_size", "text_config"}:
        # The text part of a larger model may be saved with the processor of the whole.
        tried = ["text"] if is_bare else [modality, "text"]
    else:  # A config that serves several modalities, as Perceiver's does, has the settings of all.
        tried = [modality] if processor or is_bare else [modality, "text"]
    return next((kind for own in tried for kind in fitting if kind.reads.modality == own), None)


def _tag_of(folder: Path) -> str | None:
    if not (card := folder / README).is_file():
        return None
    tag = read_front_matter(card.read_text(encoding="utf-8", errors="replace")).get("pipeline_tag")
    return tag if isinstance(tag, str) and re.fullmatch(r"[a-z0-9-]{1,60}", tag) else None
