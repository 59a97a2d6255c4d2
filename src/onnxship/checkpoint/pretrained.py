"""Pinning a whole transformers model, with its task and its rows."""

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import SavedModel
from onnxship.checkpoint.weights import check_whole
from onnxship.core import progress
from onnxship.gate.budget import check_budget
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import TaskSettings
from onnxship.pipelines.registry import choice_notes, open_task
from onnxship.pipelines.selection import Selection, select_samples
from onnxship.settings import Settings
from onnxship.settings.records import UserFiles


def pin(settings: Settings) -> Checkpoint:
    saved = SavedModel.open(settings)
    task, selection = task_and_rows(saved, settings)

    progress.report("reading the weights" if settings.is_local else "fetching the weights")
    saved.origin.fetch(saved.weights)
    check_whole(saved.folder, saved.weights)
    return saved.checkpoint(settings, task.name, selection.evidence, [*choice_notes(task), *selection.notes])


def task_and_rows(saved: SavedModel, settings: Settings) -> tuple[HubTask, Selection]:
    """All that can be checked without the weights."""
    task = open_task(UserFiles.of(settings, saved.folder), TaskSettings.of(settings))
    task.check_files(saved.companions)
    check_budget(settings.budget, task.measure.limits)
    progress.report("reading the samples")
    return task, select_samples(task)
