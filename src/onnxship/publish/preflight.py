"""All that can be known before the export: where the release goes, and what it is made from."""

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.step import load_checkpoint
from onnxship.export.audit import audit
from onnxship.publish.plan import ReleasePlan, make_plan
from onnxship.publish.step import check_push
from onnxship.release.folder import check_folder
from onnxship.settings import Settings


def preflight(settings: Settings) -> Checkpoint:
    check_folder(settings.folder)
    check_push(settings)
    checkpoint = load_checkpoint(settings)
    audit(checkpoint, settings)
    return checkpoint


def load_and_plan(settings: Settings) -> tuple[Checkpoint, ReleasePlan]:
    checkpoint = preflight(settings)
    return checkpoint, make_plan(checkpoint, None, settings)
