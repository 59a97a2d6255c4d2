"""Time the files that passed against each other and PyTorch, and recommend one for each graph."""

from datetime import UTC, datetime
from pathlib import Path

from onnxship.benchmark.contenders import Contender, OnnxFiles, PyTorchModel
from onnxship.benchmark.recommendation import Recommender
from onnxship.benchmark.record import Benchmark, BenchmarkSettings, GraphTimings
from onnxship.benchmark.timing import time_in_turns
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.manifest import Timing
from onnxship.core.store import run_step
from onnxship.export.record import Export, ExportSettings
from onnxship.gate.cases import read_case
from onnxship.settings import Settings
from onnxship.verify.record import Verified

# The copies of a larger model are timed one after the other, so that only one is in memory.
MOST_PARAMETERS_TOGETHER = 500_000_000


def benchmark(checkpoint: Checkpoint, exported: Export, verified: Verified, settings: Settings) -> Benchmark:
    # PyTorch is loaded for timing as it was for the export.
    inputs = checkpoint, ExportSettings.of(settings), exported, verified, BenchmarkSettings.of(settings)
    return run_step(Benchmark, _benchmark, *inputs, force=settings.force)


def _benchmark(
    folder: Path,
    checkpoint: Checkpoint,
    loading: ExportSettings,
    exported: Export,
    verified: Verified,
    settings: BenchmarkSettings,
) -> Benchmark:
    is_large = sum(graph.parameters for graph in exported.graphs) > MOST_PARAMETERS_TOGETHER

    def time(graph: str, variants: dict[str, dict[str, Path]]) -> GraphTimings:
        contenders: dict[str, Contender] = {
            variant: OnnxFiles(settings.first_runner, files) for variant, files in variants.items()
        }
        contenders["PyTorch"] = PyTorchModel(checkpoint, loading)
        inputs = read_case(exported.cases(graph).paths("typical")[0]).inputs
        groups = [{name: contenders[name]} for name in contenders] if is_large else [contenders]
        timings: dict[str, Timing] = {}
        for group in groups:
            timings |= time_in_turns(group, exported.pipeline, graph, inputs)
        shapes = exported.pipeline.timed_shapes(graph, inputs)
        return GraphTimings(shapes=shapes, pytorch=timings.pop("PyTorch"), variants=timings)

    graphs = Recommender(exported, verified, settings, time).recommend()
    finished = datetime.now(UTC).replace(microsecond=0)
    return Benchmark(finished=finished, machine=settings.machine, graphs=graphs)
