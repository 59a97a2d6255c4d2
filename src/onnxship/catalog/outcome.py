"""What a night did with each model."""

from __future__ import annotations

from collections import Counter

from pydantic import BaseModel

from onnxship.release.result import Release


class Outcome(BaseModel):
    model: str
    status: str
    """`unchanged`, `rebuilt`, `held` or `failed`."""
    detail: str

    @staticmethod
    def describe(release: Release) -> str:
        """The message of a model's finished run, which `read` takes apart again."""
        published, sentences = release.published, []
        if release.reasons:
            sentences.append(f"Reason: {', '.join(release.reasons)}.")
        if published and published.pull_request:
            sentences.append(f"In pull request {published.pull_request} of {published.repo}.")
        elif published:
            verb = "Published" if published.changed else "Live"
            sentences.append(f"{verb}: {published.repo} at {published.tag}.")
        status = "rebuilt" if release.reasons else release.status
        return " ".join([f"{status.capitalize()}.", *sentences, *release.warnings])

    @classmethod
    def read(cls, model: str, completed: bool, message: str | None) -> Outcome:
        if not completed:
            return cls(model=model, status="failed", detail=message or "Its run was stopped.")
        status, _, detail = (message or "").partition(".")
        return cls(model=model, status=status.lower(), detail=detail.strip())

    @property
    def row(self) -> dict[str, str]:
        return {"Model": self.model, "Result": self.status, "Detail": self.detail}


def summarize(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    failed = [outcome.model for outcome in outcomes if outcome.status == "failed"]
    return f"{summary}. Failed: {', '.join(failed)}." if failed else f"{summary}."
