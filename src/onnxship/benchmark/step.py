"""Time the files that passed against each other and PyTorch, and recommend one for each graph."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from onnxship.benchmark.record import Benchmark, BenchmarkSettings, GraphTimings, Recommendation
from onnxship.benchmark.timing import onnx_files, pytorch_model, time_graph, typical_input
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import GateRefused
from onnxship.core.hashing import checksum_of_graph
from onnxship.core.manifest import Verdict
from onnxship.core.store import remembered, run_step
from onnxship.export.record import Export, ExportSettings
from onnxship.pipelines.pipeline import Pipeline
from onnxship.settings import Settings
from onnxship.verify.record import Verified

# Timings move by a few per cent, and a file has to earn the accuracy or portability it gives up.
WORTHWHILE_SPEEDUP = 1.05

Timer = Callable[[str, dict[str, dict[str, Path]]], GraphTimings]
"""Takes a graph's name, and for each of its variants the file of every graph that runs with it."""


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
        runner, pytorch = settings.first_runner, partial(pytorch_model, checkpoint, loading)
        contenders = {variant: partial(onnx_files, runner, files) for variant, files in variants.items()}
        timed = {variant: list(map(checksum_of_graph, files.values())) for variant, files in variants.items()}
        shapes = {name: array.shape for name, array in typical_input(exported, graph).items()}
        inputs = [timed, checkpoint.model_digest, shapes, settings.key_of(runner), settings.machine.threads]
        measure = partial(time_graph, exported, graph, contenders, pytorch)
        return remembered(inputs, measure, force=settings.force)

    return recommend(exported, verified, settings, time)


def recommend(exported: Export, verified: Verified, settings: BenchmarkSettings, time: Timer) -> Benchmark:
    """One file for each graph, such that the set has been timed and has passed the gate as a set."""
    by_file = {verdict.file: verdict for verdict in verified.verdicts}
    fit = [it for it in verified.verdicts if it.passed or it.released]
    usable = [it for it in fit if not it.failed_in(settings.first_runner.key)]

    def result(graphs: dict[str, Recommendation], unjudged: list[str]) -> Benchmark:
        now = datetime.now(UTC).replace(microsecond=0)
        return Benchmark(finished=now, machine=settings.machine, graphs=graphs, unjudged=unjudged)

    def complete(chosen: dict[str, Recommendation]) -> Benchmark | None:
        """Add the next graph's best file that passes behind those `chosen`, and go on to the other graphs."""
        graph = next((graph.name for graph in exported.graphs if graph.name not in chosen), None)
        if graph is None:
            return result(chosen, unjudged=[])
        earlier = [by_file[chosen[name].file] for name in exported.pipeline.chain_to(graph)[:-1]]
        own, folder = [it for it in usable if it.graph == graph], verified.folder
        paths = {last.variant: {it.graph: folder / it.file for it in (*earlier, last)} for last in own}
        timings = time(graph, paths)
        for verdict in _best_first(own, timings, settings.goal):
            files, together = _mixed_set([*earlier, verdict], exported.pipeline), None
            if files and " ".join(files) not in verified.together:
                return result({}, unjudged=files)
            if files and not (together := verified.together[" ".join(files)]):
                continue
            recommendation = Recommendation(file=verdict.file, timings=timings, together=together or [])
            if whole := complete(chosen | {graph: recommendation}):
                return whole
        return None

    if found := complete({}):
        return found
    raise GateRefused(
        "No set of the released files passes the gate together. Add fp32 to --variants.\n"
        "Nothing was replaced or published.",
        tuple(verified.verdicts),
    )


def _best_first(verdicts: list[Verdict], timings: GraphTimings, goal: str) -> list[Verdict]:
    """The released files. An unproven one is recommended only where no other was asked for."""

    def cost(verdict: Verdict) -> float:
        measured = (verdict.size_bytes or 0) if goal == "size" else timings.variants[verdict.variant].p50_ms
        return measured * (1 if verdict.variant == "fp32" else WORTHWHILE_SPEEDUP)

    return sorted((it for it in verdicts if it.released), key=lambda it: (not it.passed, cost(it)))


def _mixed_set(chain: list[Verdict], pipeline: Pipeline) -> list[str]:
    """The files, if the gate must run them as a set. Those of one variant have been judged together already.

    Graphs that answer only with a later one, as those before a decoder do, are judged when it is chosen.
    """
    is_whole = set(pipeline.graphs_for(chain[-1].graph)) <= {it.graph for it in chain}
    return [it.file for it in chain] if is_whole and len({it.variant for it in chain}) > 1 else []
