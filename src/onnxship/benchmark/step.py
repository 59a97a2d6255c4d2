"""Time the files that passed against each other and PyTorch, and recommend one for each graph."""

from functools import partial
from pathlib import Path

from onnxship.benchmark.contenders import OnnxFiles, PyTorchModel
from onnxship.benchmark.recommendation import recommend
from onnxship.benchmark.record import Benchmark, BenchmarkSettings, GraphTimings
from onnxship.benchmark.timing import time_graph, typical_input
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.hashing import checksum_of_graph
from onnxship.core.store import remembered, run_step
from onnxship.export.record import Export, ExportSettings
from onnxship.settings import Settings
from onnxship.verify.record import Verified


def benchmark(checkpoint: Checkpoint, exported: Export, verified: Verified, settings: Settings) -> Benchmark:
    # PyTorch is loaded for timing as it was for the export.
    inputs = checkpoint, ExportSettings.of(settings), exported, verified, BenchmarkSettings.of(settings)
    with checkpoint.blaming_changes():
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
        """Timings are compared with each other, so those of one graph are taken and kept together."""
        runner, pytorch = settings.first_runner, PyTorchModel(checkpoint, loading)
        contenders = {variant: OnnxFiles(runner, files) for variant, files in variants.items()}
        timed = {variant: list(map(checksum_of_graph, files.values())) for variant, files in variants.items()}
        shapes = {name: array.shape for name, array in typical_input(exported, graph).items()}
        inputs = [timed, checkpoint.model_digest, shapes, settings.key_of(runner), settings.machine.threads]
        measure = partial(time_graph, exported, graph, contenders, pytorch)
        return remembered(inputs, measure, force=settings.force)

    return recommend(exported, verified, settings, time)
