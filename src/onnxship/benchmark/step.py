"""Time the files that passed against each other and PyTorch."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path

from onnxship.benchmark.contenders import Contender, OnnxFile, OnnxGenerator, PyTorchModel
from onnxship.benchmark.timing import race
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.machine import describe_machine
from onnxship.core.manifest import NEW_TOKENS, Timing, Verdict
from onnxship.core.store import cached
from onnxship.export.record import Benchmark, Export, ExportedGraph, GraphTimings, Verified
from onnxship.gate.cases import read_case
from onnxship.pipelines.generation.teacher_forcing import Script
from onnxship.settings import Settings


def benchmark(checkpoint: Checkpoint, exported: Export, verified: Verified, settings: Settings) -> Benchmark:
    machine = describe_machine(settings.threads).model_copy(update={"provider": settings.provider})

    def contender(graph: ExportedGraph, verdict: Verdict) -> Contender:
        def onnx(file: str) -> OnnxFile:
            return OnnxFile(verified.folder / file, machine.threads, machine.provider)

        if not (graph.decoding and graph.is_decoder):
            return onnx(verdict.file)
        encoder = {graph.after: onnx(verdict.after)} if graph.after and verdict.after else {}
        return OnnxGenerator(graph.decoding, {graph.name: onnx(verdict.file), **encoder})

    def time_graph(graph: ExportedGraph) -> GraphTimings:
        inputs = read_case(exported.cases(graph.name).paths("typical")[0]).inputs
        passed = (verdict for verdict in verified.verdicts if verdict.graph == graph.name and verdict.passed)
        files = {verdict.variant: contender(graph, verdict) for verdict in passed}
        timings = race(
            {**files, "PyTorch": PyTorchModel(checkpoint, settings, graph.name, machine.threads)}, inputs
        )
        shapes = {name: list(array.shape) for name, array in inputs.items() if "/" not in name}
        if graph.is_decoder:
            script = Script.of(inputs)
            shapes = {"input_ids": [len(script.tokens), script.prompt], NEW_TOKENS: [script.timed_tokens]}
            timings = {name: _with_rates(timing, script) for name, timing in timings.items()}
        return GraphTimings(shapes=shapes, pytorch=timings.pop("PyTorch"), variants=timings)

    def build(folder: Path) -> Benchmark:
        graphs = {graph.name: time_graph(graph) for graph in exported.graphs}
        return Benchmark(finished=datetime.now(UTC).replace(microsecond=0), machine=machine, graphs=graphs)

    return cached(Benchmark, [exported.digest, verified.files, machine], build, force=settings.force)


def _with_rates(timing: Timing, script: Script) -> Timing:
    later_tokens, later_ms = (
        len(script.tokens) * (script.timed_tokens - 1),
        timing.p50_ms - (timing.first_token_ms or 0),
    )
    rates = {
        "tokens_per_second": round(1000 * later_tokens / later_ms, 1)
        if later_tokens and later_ms > 0
        else None,
        "real_time_factor": round(timing.p50_ms / 1000 / script.seconds, 4) if script.seconds else None,
    }
    return timing.model_copy(update=rates)
