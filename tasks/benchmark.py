from onnxship.benchmark import step
from onnxship.benchmark.record import Benchmark
from onnxship.checkpoint.record import Checkpoint
from onnxship.export.record import Export
from onnxship.settings import Settings
from onnxship.tasks.artifacts import show_benchmark
from onnxship.tasks.isolation import isolated, step_task
from onnxship.verify.record import Verified


@step_task("benchmark")
def benchmark(checkpoint: Checkpoint, exported: Export, verified: Verified, settings: Settings) -> Benchmark:
    """Time the files that passed, with no other step on the machine."""
    timed = isolated(step.benchmark, checkpoint, exported, verified, settings=settings, alone=True)
    show_benchmark(timed, verified)
    return timed
