"""What quantize is given, and what it hands on."""

from typing import Literal

from pydantic import BaseModel

from onnxship.core.manifest import Recipe
from onnxship.core.store import Entry
from onnxship.core.variants import VARIANTS
from onnxship.settings.records import RuntimeSettings


class QuantizeSettings(RuntimeSettings):
    derived_variants: tuple[str, ...]
    budget: dict[str, float]
    goal: Literal["latency", "size"]
    search_seconds: float


class Candidate(BaseModel):
    """One variant of one graph, not yet verified."""

    graph: str
    variant: str
    recipe: Recipe | None = None
    problem: str | None = None
    """Why there is no file."""

    @property
    def file(self) -> str:
        return VARIANTS[self.variant].file(self.graph)


class Candidates(Entry):
    candidates: list[Candidate]
