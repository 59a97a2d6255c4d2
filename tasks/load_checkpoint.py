from onnxship.checkpoint.record import Checkpoint
from onnxship.settings import Settings
from onnxship.steps.preflight import preflight
from onnxship.tasks.isolation import isolated, step_task


@step_task("load-checkpoint")
def load_checkpoint(settings: Settings) -> Checkpoint:
    """Check the destinations, pin the checkpoint's files and detect its task."""
    return isolated(preflight, settings=settings)
