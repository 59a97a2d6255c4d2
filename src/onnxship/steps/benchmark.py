"""Time the files that passed against each other and PyTorch."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path

from onnxship.checkpoint.record import Checkpoint
from onnxship.gate.cases import read_case
from onnxship.machine import describe_machine
from onnxship.settings import Settings
from onnxship.steps.records import Benchmark, Export, GraphTimings, Verified
from onnxship.store import cached
from onnxship.timing.contenders import OnnxFile, PyTorchModel
from onnxship.timing.race import race


def benchmark(checkpoint: Checkpoint, exported: Export, verified: Verified, settings: Settings) -> Benchmark:
    machine = describe_machine(settings.threads).model_copy(update={"provider": settings.provider})

    def time_graph(name: str) -> GraphTimings:
        inputs = read_case(exported.cases(name).paths("typical")[0]).inputs
        files = {
            verdict.variant: OnnxFile(verified.folder / verdict.file, machine.threads, machine.provider)
            for verdict in verified.verdicts
            if verdict.graph == name and verdict.passed
        }
        timings = race(
            {**files, "PyTorch": PyTorchModel(checkpoint, settings, name, machine.threads)}, inputs
        )
        shapes = {tensor: list(array.shape) for tensor, array in inputs.items()}
        return GraphTimings(shapes=shapes, pytorch=timings.pop("PyTorch"), variants=timings)

    def build(folder: Path) -> Benchmark:
        graphs = {graph.name: time_graph(graph.name) for graph in exported.graphs}
        return Benchmark(finished=datetime.now(UTC).replace(microsecond=0), machine=machine, graphs=graphs)

    return cached(Benchmark, [exported.digest, verified.files, machine], build, force=settings.force)
