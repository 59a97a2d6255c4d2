from onnxship.checkpoint.record import Checkpoint
from onnxship.export import step
from onnxship.export.record import Export
from onnxship.settings import Settings
from onnxship.tasks.isolation import isolated, step_task


@step_task("export")
def export(checkpoint: Checkpoint, settings: Settings) -> Export:
    """Record PyTorch's answers and trace the fp32 graphs."""
    return isolated(step.export, checkpoint, settings=settings)
