"""What quantize is given, and what it hands on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from onnxship.core.manifest import Recipe, Verdict
from onnxship.core.store import Entry
from onnxship.core.variants import VARIANTS
from onnxship.gate.verdict import could_prove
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
    later_choices: list[Recipe] = []
    """Named before any verdict is seen: a safer file for when the first misses, or the lower pruned rungs."""
    problem: str | None = None
    """Why there is no file."""
    provisional: bool = False
    """Whether `--recipe` took the place of its search, which still follows if the file misses the gate."""
    note: str | None = None
    """What became of `--recipe` for this file."""

    @property
    def file(self) -> str:
        return VARIANTS[self.variant].file(self.graph)

    def choice_in(self, folder: Path, number: int) -> Path:
        """The first choice is number 0."""
        return (folder / f"choice {number}" if number else folder) / self.file


class Candidates(Entry):
    candidates: list[Candidate]
    incomplete: bool = False
    """Whether the step was killed or stopped before it had made them."""

    @property
    def notes(self) -> list[str]:
        return [candidate.note for candidate in self.candidates if candidate.note]

    def missed(self, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """The provisional files that were left out. No search can mend a wrong export, or too few rows."""
        left_out = [verdict for verdict in verdicts if verdict.reason]
        if any(verdict.variant == "fp32" and not verdict.passed for verdict in left_out):
            return []
        provisional = {candidate.file for candidate in self.candidates if candidate.provisional}
        mendable = (it for it in left_out if it.outcome != "unproven" or could_prove(it.figures))
        return [verdict for verdict in mendable if verdict.file in provisional]
