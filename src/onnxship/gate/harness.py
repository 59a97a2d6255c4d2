"""What stands between a graph's session and its cases, for the steps after the export."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from onnxship.export.factory.pipeline import LiveCode
from onnxship.export.record import Export, ExportedGraph
from onnxship.gate.cases import Cases, Model
from onnxship.gate.measures import SpokenWords
from onnxship.gate.measures.base import Measure
from onnxship.pipelines.generation.decoding import Decoding
from onnxship.pipelines.generation.teacher_forcing import Generator, answering


@dataclass(frozen=True)
class Harness:
    name: str
    cases: Cases
    measure: Measure
    decoding: Decoding | None = None
    partner: Callable[[str], Model] | None = None
    """Gives the other graph of a model that generates."""
    is_decoder: bool = False

    @classmethod
    def of(
        cls, graph: ExportedGraph, exported: Export, code: LiveCode, partner: Callable[[str], Model]
    ) -> Harness:
        measure = code.measure(graph)
        if isinstance(measure, SpokenWords):
            measure = measure.with_tokenizer(Export.companions_in(exported.folder) / "tokenizer.json")
        return cls(
            graph.name, exported.cases(graph.name), measure, graph.decoding, cache(partner), graph.is_decoder
        )

    @property
    def share(self) -> float:
        """Of the budget. An encoder leaves half of it to its decoder."""
        return 0.5 if self.decoding and not self.is_decoder else 1

    def answering(self, session: Model) -> Model:
        return answering(self.decoding, self.name, session, self.partner)

    def timing(self, session: Model) -> Model:
        """This graph's own work."""
        if self.decoding and self.is_decoder:
            return partial(Generator(self.decoding, lambda name: session).timed, encode=False)
        return session
