"""What a night did with each model."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel

from onnxship.core.errors import OnnxshipError
from onnxship.release.result import Release
from onnxship.release.sentences import name_left_out
from onnxship.release.summary import IN_BRIEF, against_the_last, is_worse_on_labels, what_to_use


class Outcome(BaseModel):
    model: str
    status: Literal["unchanged", "rebuilt", "held", "failed"]
    detail: str
    figures: dict[str, str] = {}
    """The release's metric, loss, speed and size, under their headings."""
    advice: str = ""
    """Which files to use, with those figures."""
    is_worse: bool = False
    """Whether it does worse on the labels than the release before it."""
    pull_request: int | None = None

    @classmethod
    def of(cls, model: str, release: Release) -> Self:
        published, sentences = release.published, []
        if release.reasons:
            sentences.append(f"Reason: {', '.join(release.reasons)}.")
            sentences += name_left_out(release.manifest)
        if published and published.pull_request:
            sentences.append(f"In pull request {published.pull_request} of {published.repo}.")
        elif published:
            verb = "Published" if published.changed else "Already published"
            sentences.append(f"{verb}: {published.repo} at {published.version}.")
        status = "rebuilt" if release.reasons or release.status == "released" else release.status
        manifest, last = release.manifest, release.previous
        return cls(
            model=model,
            status=status,
            detail=" ".join([*sentences, *release.warnings]),
            figures=against_the_last(manifest, last),
            advice=what_to_use(manifest, last),
            is_worse=is_worse_on_labels(manifest, last),
            pull_request=published.pull_request if published else None,
        )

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
    """The data of a red night's state, which Prefect requires to be an exception. It ends the night's log."""

    def __init__(self, message: str, outcomes: Sequence[Outcome] = ()) -> None:
        failures = (f"{it.model}: {it.detail}" for it in outcomes if it.status == "failed")
        super().__init__("\n".join([message, *failures]))
        self.outcomes = outcomes


def summarize(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    named = {
        "Failed": [outcome.model for outcome in outcomes if outcome.status == "failed"],
        "Worse on the labels": [outcome.model for outcome in outcomes if outcome.is_worse],
    }
    return " ".join(
        [f"{summary}.", *(f"{what}: {', '.join(names)}." for what, names in named.items() if names)]
    )
