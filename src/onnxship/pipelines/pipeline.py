"""A model's graphs: how they are run to give an answer, and which measure compares two answers.

This is all that the search, the gate and the benchmark know of a model. The export stores it, so that those
steps need neither torch nor transformers. Turning rows into tensors needs both, and is left to `HubTask`.
"""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from onnxship.core.manifest import Figure, Timing
from onnxship.core.subclasses import AnySubclass
from onnxship.core.tensors import Model, Models, Tensors, graph_inputs
from onnxship.gate.cases import Cases
from onnxship.gate.measures.base import Measure
from onnxship.runtimes.runner import Generating
from onnxship.settings.records import UserFiles

FIRST_TOKEN_SECONDS = "first_token_seconds"
"""A timed model that streams its answer gives the seconds to the first part under this name."""


class Pipeline(BaseModel):
    """Here each graph answers its own cases in one call. A subclass runs several together, or in a loop.

    A method's `model` runs the graph that it is asked about, and `others` opens any other that it needs.
    """

    measures: dict[str, AnySubclass[Measure]]
    """For each graph, in the order in which they run."""
    fed_by: dict[str, str] = {}
    """The graph whose outputs a graph takes."""

    single_call: ClassVar[bool] = True
    """Whether a case takes one call of each graph. A few such cases are not worth a slow, tuned load."""

    def opened(self, files: UserFiles, companions: Path) -> Self:
        """The pipeline with what cannot be stored, such as a tokenizer or the user's own functions."""
        measures = {graph: measure.with_companions(companions) for graph, measure in self.measures.items()}
        return self.model_copy(update={"measures": measures})

    @property
    def runs_once(self) -> str | None:
        """A graph that others need, and whose answer to a case does not depend on them."""
        return None

    def graphs_for(self, graph: str) -> list[str]:
        """The graphs that answer this one's cases. Each of them has the same cases."""
        return [graph]

    def answering(self, graph: str, model: Model, others: Models) -> Model:
        """What answers the graph's cases."""
        return model

    def chain_ends(self, graph: str) -> list[str]:
        """The graphs whose cases this one must also answer `end_to_end`, beyond what `answering` shows."""
        return []

    def chain_to(self, graph: str) -> list[str]:
        """The graphs that feed this one, from the first on, and then itself."""
        return [*self.chain_to(self.fed_by[graph]), graph] if graph in self.fed_by else [graph]

    def end_to_end(self, graph: str, models: Models) -> Model:
        """What answers the graph's cases behind the files that feed it, and not on PyTorch's outputs."""
        return self.answering(graph, models(graph), models)

    def check_loop(self, model: Generating, cases: Cases) -> list[Figure]:
        """The checks for a runtime that picks a decoder's tokens itself."""
        return []

    def budget_share(self, graph: str) -> float:
        """How much of the budget the graph may use, so that some is left for those after it."""
        return 1

    def timed(self, graph: str, model: Model, others: Models) -> Model:
        """What the benchmark times: all that a user waits for until the graph has answered."""
        return model

    def timed_alone(self, graph: str, model: Model) -> Model:
        """What the search times: the graph's own work."""
        return model

    def timed_shapes(self, graph: str, inputs: Tensors) -> dict[str, list[int]]:
        return {name: list(array.shape) for name, array in graph_inputs(inputs).items()}

    def with_rates(self, graph: str, timing: Timing, inputs: Tensors) -> Timing:
        """The timing with the rates that the task's field quotes, such as tokens a second."""
        return timing
