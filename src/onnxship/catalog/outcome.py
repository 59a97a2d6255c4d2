"""What a night did with each model."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel

from onnxship.core.errors import OnnxshipError
from onnxship.core.manifest import Manifest
from onnxship.release.result import Release
from onnxship.release.sentences import IN_BRIEF, against_the_last, name_left_out, what_to_use


class Outcome(BaseModel):
    model: str
    status: Literal["unchanged", "rebuilt", "held", "failed"]
    detail: str
    figures: dict[str, str] = {}
    """The release's size, speed and loss, under their headings."""
    advice: str = ""
    """Which files to use, with those figures."""

    @classmethod
    def of(cls, model: str, release: Release, last: Manifest | None = None) -> Self:
        published, sentences = release.published, []
        if release.reasons:
            sentences.append(f"Reason: {', '.join(release.reasons)}.")
            sentences += name_left_out(release.manifest)
        if published and published.pull_request:
            sentences.append(f"In pull request {published.pull_request} of {published.repo}.")
        elif published:
            verb = "Published" if published.changed else "Live"
            sentences.append(f"{verb}: {published.repo} at {published.version}.")
        status = "rebuilt" if release.reasons or release.status == "released" else release.status
        detail = " ".join([*sentences, *release.warnings])
        figures = against_the_last(release.manifest, last)
        advice = what_to_use(release.manifest, figures)
        return cls(model=model, status=status, detail=detail, figures=figures, advice=advice)

    @property
    def message(self) -> str:
        return f"{self.status.capitalize()}. {self.detail}".strip()

    @property
    def sentences(self) -> str:
        """All that `row` has, for a page on which a table would not fit."""
        return " ".join(filter(None, [f"{self.model}: {self.status}.", self.advice, self.detail]))

    @property
    def row(self) -> dict[str, str]:
        figures = dict.fromkeys(IN_BRIEF, "") | self.figures
        return {"Model": self.model, "Result": self.status, **figures, "Detail": self.detail}


class NightFailed(OnnxshipError):
    """The data of a red night's state, which Prefect requires to be an exception."""

    def __init__(self, message: str, outcomes: Sequence[Outcome] = ()) -> None:
        super().__init__(message)
        self.outcomes = outcomes


def summarize(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    failed = [outcome.model for outcome in outcomes if outcome.status == "failed"]
    return f"{summary}. Failed: {', '.join(failed)}." if failed else f"{summary}."
