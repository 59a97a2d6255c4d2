"""Timing several models in turn, so that a change in the machine's pace hits all of them alike.

Each has a process of its own, which makes its peak memory its own too.
"""

import re
import resource
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from onnxship.benchmark.record import GraphTimings
from onnxship.checkpoint.record import Checkpoint
from onnxship.core import clock, progress
from onnxship.core.child import Child
from onnxship.core.machine import thread_count
from onnxship.core.manifest import Timing
from onnxship.core.tensors import Model, Models, Tensors
from onnxship.export.record import Export, ExportSettings
from onnxship.export.step import subject_of
from onnxship.gate.cases import read_case
from onnxship.pipelines.pipeline import FIRST_TOKEN_SECONDS, Pipeline
from onnxship.runtimes.runner import Runner

WARM_UP_RUNS = 2
RUNS_A_TURN, FEWEST_RUNS_A_TURN, SLOW_SECONDS = 5, 3, 0.15
FEWEST_TURNS, MOST_TURNS = 4, 20
ENOUGH_SECONDS = 6
# A slow model gets fewer than the fewest turns, once it has taken this many times ENOUGH_SECONDS.
PATIENCE = 5
# The copies of a larger model are timed one after the other, so that only one is in memory.
MOST_PARAMETERS_TOGETHER = 500_000_000
AS_USERS_RUN_IT = {"GLIBC_TUNABLES": ""}
"""The steps' own processes take huge pages, which would flatter a model's time."""

Contender = Callable[[], Models]
"""Called in its own process, untimed: it imports its libraries, and gives the function that loads a graph."""

# The state of a contender's process.
_models: Models
_loaded: tuple[Model, Tensors]


class Run(NamedTuple):
    seconds: float
    first_token: float | None


def onnx_files(runner: Runner, files: Mapping[str, Path]) -> Models:
    runner.prepare()
    return lambda graph: runner.open(files[graph])


def pytorch_model(checkpoint: Checkpoint, settings: ExportSettings) -> Models:
    import torch

    torch.set_num_threads(thread_count(settings.threads))
    return subject_of(checkpoint).pytorch_models(checkpoint, settings)


def typical_input(exported: Export, graph: str) -> Tensors:
    return read_case(exported.cases(graph).paths("typical")[0]).inputs


def time_graph(
    exported: Export, graph: str, files: Mapping[str, Contender], pytorch: Contender
) -> GraphTimings:
    contenders, timings = {**files, "PyTorch": pytorch}, dict[str, Timing]()
    inputs = typical_input(exported, graph)
    is_large = sum(it.parameters for it in exported.graphs) > MOST_PARAMETERS_TOGETHER
    for group in [{name: contenders[name]} for name in contenders] if is_large else [contenders]:
        timings |= time_in_turns(group, exported.pipeline, graph, inputs)
    shapes = exported.pipeline.timed_shapes(graph, inputs)
    return GraphTimings(shapes=shapes, pytorch=timings.pop("PyTorch"), variants=timings)


def time_in_turns(
    contenders: Mapping[str, Contender], pipeline: Pipeline, graph: str, inputs: Tensors
) -> dict[str, Timing]:
    with ExitStack() as stack:
        children = {name: stack.enter_context(Child(environment=AS_USERS_RUN_IT)) for name in contenders}
        progress.report("loading the models")
        for name, child in children.items():
            child.start(f"the benchmark of {name}", _prepare, contenders[name])
        for child in children.values():
            child.result()
        loads = {
            name: child.call(f"loading {name}", _load, pipeline, graph, inputs)
            for name, child in children.items()
        }
        runs: dict[str, list[Run]] = {name: [] for name in contenders}
        with progress.running_samples():
            warm = [child.call(f"timing {name}", _run, WARM_UP_RUNS)[-1] for name, child in children.items()]
            a_turn = FEWEST_RUNS_A_TURN if max(run.seconds for run in warm) > SLOW_SECONDS else RUNS_A_TURN
            started = time.monotonic()
            for turn in range(MOST_TURNS):
                spent = (time.monotonic() - started) / ENOUGH_SECONDS
                if spent > (1 if turn >= FEWEST_TURNS else PATIENCE):
                    break
                progress.report("timing", max(turn / MOST_TURNS, min(spent, turn / FEWEST_TURNS)))
                for name, child in children.items():
                    # The first run of a turn pays for the caches that the others have filled.
                    runs[name] += child.call(f"timing {name}", _run, 1 + a_turn)[1:]
        batch = len(np.atleast_1d(next(iter(inputs.values()))))
        peaks = {name: child.call(name, _unload) for name, child in children.items()}
    timings = {name: _timing(runs[name], batch, loads[name], peaks[name]) for name in runs}
    return {name: pipeline.with_rates(graph, timing, inputs) for name, timing in timings.items()}


def peak_memory() -> int:
    """The peak resident bytes of this process, or of a browser's process below it if that is larger.

    On Linux, `ru_maxrss` would count the parent's before the exec.
    """
    peaks = []
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(OSError):
            peaks += re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    if peaks:
        return max(map(int, peaks)) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _prepare(contender: Contender) -> None:
    global _models
    _models = contender()


def _load(pipeline: Pipeline, graph: str, inputs: Tensors) -> float:
    """Seconds from the files to the first answer: PyTorch reads its weights only when they are used."""
    global _loaded
    started = time.perf_counter()
    _loaded = pipeline.timed(graph, _models(graph), _models), inputs
    _run(1)
    return time.perf_counter() - started


def _unload() -> int:
    """Gives the peak memory. A browser that is closed here, and not killed, removes its temporary files."""
    global _loaded
    peak = peak_memory()
    del _loaded
    return peak


def _run(times: int) -> list[Run]:
    model, inputs = _loaded
    runs = []
    for _ in range(times):
        started = clock.model_seconds()
        first = model(inputs).get(FIRST_TOKEN_SECONDS)
        runs.append(Run(clock.model_seconds() - started, None if first is None else float(first)))
    return runs


def _timing(runs: list[Run], batch: int, load: float, memory: int) -> Timing:
    seconds, firsts = [run.seconds for run in runs], [run.first_token for run in runs if run.first_token]
    p50, p95 = np.percentile(seconds, [50, 95]) * 1000
    return Timing(
        p50_ms=round(p50, 3),
        p95_ms=round(p95, 3),
        samples_per_second=round(batch * len(seconds) / sum(seconds), 2),
        runs=len(seconds),
        load_ms=round(load * 1000, 1),
        peak_memory_bytes=memory,
        first_token_ms=round(float(np.median(firsts)) * 1000, 3) if firsts else None,
    )
