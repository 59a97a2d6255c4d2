"""What quantize is given, and what it hands on."""

from pathlib import Path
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


class NotApplicable(Exception):
    """The variant cannot be made of this graph."""


class Built(Entry):
    """One file, at the path that it has in a release. The store keeps it by how it is made."""

    recipe: Recipe


class Candidate(BaseModel):
    """One variant of one graph, not yet verified."""

    graph: str
    variant: str
    recipe: Recipe | None = None
    second_choice: Recipe | None = None
    """A safer file, named before any verdict is seen. The gate judges it only if the first misses."""
    problem: str | None = None
    """Why there is no file."""

    @property
    def file(self) -> str:
        return VARIANTS[self.variant].file(self.graph)

    def second_choice_in(self, folder: Path) -> Path:
        return folder / "second" / self.file


class Candidates(Entry):
    candidates: list[Candidate]
    incomplete: bool = False
    """Whether the step was killed or stopped before it had made them."""
