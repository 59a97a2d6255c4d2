"""What benchmark hands on."""

from datetime import datetime

from pydantic import BaseModel

from onnxship.core.manifest import Machine, Timing, Verdict
from onnxship.core.store import Entry
from onnxship.verify.record import Verified


class GraphTimings(BaseModel):
    shapes: dict[str, list[int]]
    pytorch: Timing
    variants: dict[str, Timing]


class Benchmark(Entry):
    finished: datetime
    machine: Machine
    graphs: dict[str, GraphTimings]

    def verdicts(self, verified: Verified, graph: str) -> list[Verdict]:
        """The graph's verdicts, with their timings."""
        timings = self.graphs[graph].variants
        own = (verdict for verdict in verified.verdicts if verdict.graph == graph)
        return [verdict.model_copy(update={"timing": timings.get(verdict.variant)}) for verdict in own]
