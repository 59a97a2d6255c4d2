"""Time the files that passed against each other and PyTorch."""

from datetime import UTC, datetime
from pathlib import Path

from onnxship.benchmark.contenders import Contender, OnnxFiles, PyTorchModel
from onnxship.benchmark.record import Benchmark, GraphTimings
from onnxship.benchmark.timing import time_in_turns
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.manifest import Verdict
from onnxship.core.store import run_step
from onnxship.export.record import Export, ExportSettings
from onnxship.gate.cases import read_case
from onnxship.pipelines.pipeline import Pipeline
from onnxship.settings import Settings
from onnxship.settings.records import RuntimeSettings
from onnxship.verify.record import Verified


def benchmark(checkpoint: Checkpoint, exported: Export, verified: Verified, settings: Settings) -> Benchmark:
    # PyTorch is loaded for timing as it was for the export.
    inputs = checkpoint, ExportSettings.of(settings), exported, verified, RuntimeSettings.of(settings)
    return run_step(Benchmark, _benchmark, *inputs, force=settings.force)


def _benchmark(
    folder: Path,
    checkpoint: Checkpoint,
    loading: ExportSettings,
    exported: Export,
    verified: Verified,
    settings: RuntimeSettings,
) -> Benchmark:
    pipeline, graphs = exported.pipeline, {}
    for name in (graph.name for graph in exported.graphs):
        contenders: dict[str, Contender] = {
            verdict.variant: OnnxFiles(settings.runners[0], _files(verdict, pipeline, verified.folder))
            for verdict in verified.verdicts
            if verdict.graph == name and verdict.passed
        }
        contenders["PyTorch"] = PyTorchModel(checkpoint, loading)
        inputs = read_case(exported.cases(name).paths("typical")[0]).inputs
        timings = time_in_turns(contenders, pipeline, name, inputs)
        pytorch = timings.pop("PyTorch")
        graphs[name] = GraphTimings(
            shapes=pipeline.timed_shapes(name, inputs), pytorch=pytorch, variants=timings
        )
    finished = datetime.now(UTC).replace(microsecond=0)
    return Benchmark(finished=finished, machine=settings.machine, graphs=graphs)


def _files(verdict: Verdict, pipeline: Pipeline, folder: Path) -> dict[str, Path]:
    """The verdict's file, and the one that it was checked behind."""
    earlier = {pipeline.fed_by[verdict.graph]: folder / verdict.after} if verdict.after else {}
    return {**earlier, verdict.graph: folder / verdict.file}
