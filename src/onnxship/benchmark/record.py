"""What benchmark is given, and what it hands on."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from onnxship.core.manifest import Figure, Machine, Timing, Verdict
from onnxship.core.store import Entry
from onnxship.settings.records import RuntimeSettings
from onnxship.verify.record import Verified


class BenchmarkSettings(RuntimeSettings):
    goal: Literal["latency", "size"]


class GraphTimings(BaseModel):
    shapes: dict[str, list[int]]
    pytorch: Timing
    variants: dict[str, Timing]
    """Each behind the recommended files of the graphs that feed this one."""


class Recommendation(BaseModel):
    file: str
    timings: GraphTimings
    together: list[Figure] = []


class Benchmark(Entry):
    finished: datetime
    machine: Machine
    graphs: dict[str, Recommendation]
    unjudged: list[str]
    """The files that would be recommended, if the gate has yet to run them as a set."""

    def verdicts(self, verified: Verified, graph: str) -> list[Verdict]:
        """The graph's verdicts, with their timings."""
        timings = self.graphs[graph].timings.variants
        own = (verdict for verdict in verified.verdicts if verdict.graph == graph)
        return [verdict.model_copy(update={"timing": timings.get(verdict.variant)}) for verdict in own]
