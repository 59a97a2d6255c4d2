"""Time the files that passed against each other and PyTorch, and recommend one for each graph."""

from datetime import UTC, datetime
from pathlib import Path

from onnxship.benchmark.contenders import OnnxFiles, PyTorchModel
from onnxship.benchmark.recommendation import Recommender
from onnxship.benchmark.record import Benchmark, BenchmarkSettings, GraphTimings
from onnxship.benchmark.timing import time_graph
from onnxship.checkpoint.changes import blaming_changes
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.store import run_step
from onnxship.export.record import Export, ExportSettings
from onnxship.settings import Settings
from onnxship.verify.record import Verified


def benchmark(checkpoint: Checkpoint, exported: Export, verified: Verified, settings: Settings) -> Benchmark:
    # PyTorch is loaded for timing as it was for the export.
    inputs = checkpoint, ExportSettings.of(settings), exported, verified, BenchmarkSettings.of(settings)
    with blaming_changes(checkpoint):
        return run_step(Benchmark, _benchmark, *inputs, force=settings.force)


def _benchmark(
    folder: Path,
    checkpoint: Checkpoint,
    loading: ExportSettings,
    exported: Export,
    verified: Verified,
    settings: BenchmarkSettings,
) -> Benchmark:
    def time(graph: str, variants: dict[str, dict[str, Path]]) -> GraphTimings:
        contenders = {variant: OnnxFiles(settings.first_runner, files) for variant, files in variants.items()}
        return time_graph(exported, graph, contenders, PyTorchModel(checkpoint, loading))

    graphs = Recommender(exported, verified, settings, time).recommend()
    finished = datetime.now(UTC).replace(microsecond=0)
    return Benchmark(finished=finished, machine=settings.machine, graphs=graphs)
