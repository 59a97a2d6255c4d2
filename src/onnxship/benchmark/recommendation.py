"""Choosing one file for each graph, such that the set has been timed and has passed the gate as a set."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from onnxship.benchmark.record import Benchmark, BenchmarkSettings, GraphTimings, Recommendation
from onnxship.core.errors import GateRefused
from onnxship.core.manifest import Verdict
from onnxship.export.record import Export
from onnxship.verify.record import Verified

# Timings move by a few per cent, and a file has to earn the accuracy or portability it gives up.
WORTHWHILE_SPEEDUP = 1.05

Timer = Callable[[str, dict[str, dict[str, Path]]], GraphTimings]
"""Takes a graph's name, and for each of its variants the file of every graph that runs with it."""
Chosen = dict[str, tuple[Verdict, Recommendation]]


@dataclass
class _Unjudged(Exception):
    """The best files are of different variants, and the gate has not run them as a set."""

    files: list[str]


def recommend(exported: Export, verified: Verified, settings: BenchmarkSettings, time: Timer) -> Benchmark:
    try:
        chosen, unjudged = _Recommender(exported, verified, settings, time).complete({}), []
    except _Unjudged as wanted:
        chosen, unjudged = {}, wanted.files
    if chosen is None:
        raise GateRefused(
            "No set of the released files passes the gate together. Add fp32 to --variants.\n"
            "Nothing was replaced or published.",
            tuple(verified.verdicts),
        )
    return Benchmark(
        finished=datetime.now(UTC).replace(microsecond=0),
        machine=settings.machine,
        graphs={graph: recommendation for graph, (_, recommendation) in chosen.items()},
        unjudged=unjudged,
    )


class _Recommender:
    def __init__(
        self, exported: Export, verified: Verified, settings: BenchmarkSettings, time: Timer
    ) -> None:
        self._exported, self._verified, self._settings, self._time = exported, verified, settings, time

    def complete(self, chosen: Chosen) -> Chosen | None:
        """Add the next graph's best file that passes behind those `chosen`, and go on to the other graphs."""
        graph = next((graph.name for graph in self._exported.graphs if graph.name not in chosen), None)
        if graph is None:
            return chosen
        earlier = [chosen[name][0] for name in self._exported.pipeline.chain_to(graph)[:-1]]
        own = (it for it in self._verified.verdicts if it.graph == graph)
        first_runner = self._settings.first_runner.key
        usable = [it for it in own if (it.passed or it.released) and not it.failed_in(first_runner)]
        folder = self._verified.folder
        timings = self._time(
            graph, {last.variant: {it.graph: folder / it.file for it in (*earlier, last)} for last in usable}
        )
        released = (it for it in usable if it.released)
        # An unproven file is recommended only where no other was asked for.
        for verdict in sorted(released, key=lambda it: (not it.passed, self._cost(it, timings))):
            recommendation = self._proven([*earlier, verdict], timings)
            if recommendation and (whole := self.complete(chosen | {graph: (verdict, recommendation)})):
                return whole
        return None

    def _cost(self, verdict: Verdict, timings: GraphTimings) -> float:
        by_size = self._settings.goal == "size"
        measured = (verdict.size_bytes or 0) if by_size else timings.variants[verdict.variant].p50_ms
        return measured * (1 if verdict.variant == "fp32" else WORTHWHILE_SPEEDUP)

    def _proven(self, chain: list[Verdict], timings: GraphTimings) -> Recommendation | None:
        """Files of one variant have been judged together already.

        Graphs that answer only with a later one, as those before a decoder do, are judged when it is chosen.
        """
        files = [verdict.file for verdict in chain]
        lacking = set(self._exported.pipeline.graphs_for(chain[-1].graph)) - {it.graph for it in chain}
        if lacking or len({verdict.variant for verdict in chain}) == 1:
            return Recommendation(file=files[-1], timings=timings)
        if " ".join(files) not in self._verified.together:
            raise _Unjudged(files)
        figures = self._verified.together[" ".join(files)]
        return Recommendation(file=files[-1], timings=timings, together=figures) if figures else None
