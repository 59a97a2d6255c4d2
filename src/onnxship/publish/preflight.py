"""All that can be known before the export: where the release goes, and what it is made from."""

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.step import load_checkpoint
from onnxship.core import progress
from onnxship.export.audit import audit
from onnxship.publish.destinations import open_destination
from onnxship.publish.plan import ReleasePlan, make_plan
from onnxship.quantize.recipe_file import check_recipe
from onnxship.release.app_folder import check_room_for
from onnxship.release.copies import check_before_export
from onnxship.release.folder import check_folder
from onnxship.settings import Settings
from onnxship.wrap.step import check_wrappable


def check_destinations(settings: Settings) -> None:
    """It creates neither the folder nor the destination."""
    check_folder(settings.folder)
    if settings.copy_to:
        check_room_for(settings.paths.values(), settings.copy_to)
    if name := settings.push:
        progress.report(f"checking access to {name}")
        with open_destination(
            name, "publish to", public=settings.public, pull_request=settings.pull_request
        ) as it:
            it.check()


def preflight(settings: Settings) -> Checkpoint:
    """Refuse now what would stop the run later."""
    check_recipe(settings)
    check_destinations(settings)
    checkpoint = load_checkpoint(settings)
    check_before_export(checkpoint, settings)
    if settings.raw_input:
        check_wrappable(checkpoint, settings)
    audit(checkpoint, settings)
    return checkpoint


def load_and_plan(settings: Settings) -> tuple[Checkpoint, ReleasePlan]:
    checkpoint = preflight(settings)
    return checkpoint, make_plan(checkpoint, None, settings)
