from onnxship.export.record import Export
from onnxship.optimize import step
from onnxship.optimize.record import Optimized
from onnxship.settings import Settings
from onnxship.tasks.isolation import isolated, step_task


@step_task("graph-optimize")
def graph_optimize(exported: Export, settings: Settings) -> Optimized:
    """Clean and fuse the graphs."""
    return isolated(step.graph_optimize, exported, settings=settings)
