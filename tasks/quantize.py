from onnxship.export.record import Export
from onnxship.optimize.record import Optimized
from onnxship.quantize import step
from onnxship.quantize.record import Candidates
from onnxship.settings import Settings
from onnxship.tasks.isolation import isolated, step_task


@step_task("quantize")
def quantize(exported: Export, optimized: Optimized, settings: Settings) -> Candidates:
    """Make one candidate for each variant."""
    return isolated(step.quantize, exported, optimized, settings=settings)
