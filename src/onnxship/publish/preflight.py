"""All that can be known before the export: where the release goes, and what it is made from."""

from pathlib import Path

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import Look
from onnxship.checkpoint.step import load_checkpoint
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.export.audit import audit
from onnxship.publish.destinations import open_destination
from onnxship.publish.plan import ReleasePlan, make_plan
from onnxship.publish.pointer import RELEASES
from onnxship.quantize.recipe_file import check_recipe
from onnxship.release.app_folder import check_room_for
from onnxship.release.copies import check_before_export
from onnxship.release.folder import check_folder
from onnxship.settings import Settings
from onnxship.settings.destination import kind_of
from onnxship.wrap.step import check_wrappable


def preflight(settings: Settings) -> Checkpoint:
    """Refuse now what would stop the run later."""
    audit(checkpoint := check_without_model(settings), settings)
    return checkpoint


def check_without_model(settings: Settings, look: Look = lambda preview: None) -> Checkpoint:
    """The checks that a dry run makes too. They leave neither a folder nor a destination behind."""
    check_recipe(settings)
    check_folder(settings.folder)
    if settings.copy_to:
        check_room_for(settings.paths.values(), settings.copy_to)
    if settings.push:
        _check_destination(settings.push, settings)
    checkpoint = load_checkpoint(settings, look)
    check_before_export(checkpoint, settings)
    if settings.raw_input:
        check_wrappable(checkpoint, settings)
    return checkpoint


def _check_destination(name: str, settings: Settings) -> None:
    out = settings.folder
    if kind_of(name) == "folder" and (out.is_relative_to(name) or Path(name).is_relative_to(out)):
        raise BadInput(
            f"--push {name} keeps every release, and --out {out} is replaced by each, so neither may lie "
            "in the other. Give them separate folders."
        )
    copies = [settings.copy_to / path for path in ("", *settings.paths.values())] if settings.copy_to else []
    if kind_of(name) == "folder" and any(it.resolve().is_relative_to(Path(name, RELEASES)) for it in copies):
        raise BadInput(
            f"--copy-to would change a release that is published in {name}. Choose another folder."
        )
    progress.report(f"checking access to {name}")
    options = {"public": settings.public, "pull_request": settings.pull_request}
    with open_destination(name, "publish to", **options) as destination:
        destination.check()


def load_and_plan(settings: Settings) -> tuple[Checkpoint, ReleasePlan]:
    checkpoint = preflight(settings)
    return checkpoint, make_plan(checkpoint, None, settings)
