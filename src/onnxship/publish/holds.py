"""What a rollback took down. The list lies at the destination, so that every worker obeys it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Literal

from pydantic import BaseModel, ValidationError

from onnxship.core.errors import BadInput
from onnxship.core.integrity import refuse_newer_format
from onnxship.publish.identity import CHECKPOINT, Answers, Ingredients, differing
from onnxship.publish.revision import Revision

HOLDS = "onnxship-holds.json"
Find = Callable[[str], Revision | None]
"""Gives a stored release by its version or tag."""


class Hold(BaseModel):
    release: str
    """The tag of the release that was taken down."""
    ingredients: Ingredients
    """Nothing that has all of these is published."""
    commit: str | None = None
    """The version that has its test vectors, should the tag be deleted."""

    @classmethod
    def against(cls, release: str, commit: str | None, bad: Ingredients, good: Ingredients) -> Hold:
        """A bad checkpoint stays held whatever else changes. A good one is held only with what spoilt it."""
        changed = differing(bad, good) or [name for name in bad if name not in CHECKPOINT]
        blamed = [] if set(changed) & set(CHECKPOINT) else changed
        held = {name: bad.get(name, "") for name in (*CHECKPOINT, *blamed)}
        return cls(release=release, commit=commit, ingredients=held)

    @property
    def explanation(self) -> str:
        return (
            f"{self.release} was rolled back, and this would publish it again. "
            "Fix what was wrong with it, or pass --allow held."
        )

    def covers(self, ingredients: Ingredients) -> bool:
        return all(ingredients.get(name, "") == value for name, value in self.ingredients.items())

    def covers_model(
        self, ingredients: Ingredients, answers: Callable[[], Answers], live: Revision, find: Find
    ) -> bool:
        """Whether other files give the held release's answers, as they do once a licence is added."""
        blamed = {name: value for name, value in self.ingredients.items() if name not in CHECKPOINT}
        if any(ingredients.get(name, "") != value for name, value in blamed.items()):
            return False
        ours = answers()
        if (held := find(self.commit or self.release)) is None:
            return False
        # Answers that the live release gives too are not what was wrong with the held one.
        is_same = ours.are_those_of(Answers.of(held.read))
        return is_same and (bool(blamed) or not ours.are_those_of(Answers.of(live.read)))


class Holds(BaseModel):
    format_version: Literal[1] = 1
    holds: list[Hold] = []

    @classmethod
    def parse(cls, text: bytes | None, place: str) -> Holds:
        refuse_newer_format(text, HOLDS)
        try:
            return cls.model_validate_json(text or "{}")
        except ValidationError:
            raise BadInput(
                f"{HOLDS} in {place} cannot be read, so what was rolled back is not known. "
                "Restore it from the repo's history, or delete it to lift every hold."
            ) from None

    def on(self, ingredients: Ingredients) -> list[Hold]:
        return [hold for hold in self.holds if hold.covers(ingredients)]

    def against(
        self, ingredients: Ingredients, answers: Callable[[], Answers], live: Revision, find: Find
    ) -> Iterator[Hold]:
        """The holds on a model. Those that can be told without its `answers` come first."""
        yield from (plain := self.on(ingredients))
        others = self.without(plain).holds
        yield from (hold for hold in others if hold.covers_model(ingredients, answers, live, find))

    def without(self, lifted: Collection[Hold]) -> Holds:
        return Holds(holds=[hold for hold in self.holds if hold not in lifted])

    @property
    def text(self) -> bytes:
        return f"{self.model_dump_json(indent=2)}\n".encode()
