from onnxship.checkpoint.record import Checkpoint
from onnxship.settings import Settings
from onnxship.steps import export as step
from onnxship.steps.records import Export
from onnxship.tasks.isolation import isolated, step_task


@step_task("export")
def export(checkpoint: Checkpoint, settings: Settings) -> Export:
    """Record PyTorch's answers and trace the fp32 graphs."""
    return isolated(step.export, checkpoint, settings=settings)
