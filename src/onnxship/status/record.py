"""What `onnxship status` finds. `--json` prints it as it is, and the page and the table are views of it."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from onnxship.release.readings import Reading, Readings

Time = Annotated[
    datetime, AfterValidator(lambda it: it.astimezone(UTC) if it.tzinfo else it.replace(tzinfo=UTC))
]


class Summary(BaseModel):
    """All that is kept of one release."""

    name: str
    published: Time
    source: str = ""
    readings: Readings = Readings()
    report: str | None = None
    """The file beside the page. None if the release's manifest cannot be read."""


class Night(BaseModel):
    """What the last night that ran a model did with it."""

    status: str
    detail: str
    ended: Time
    pull_request: int | None = None
    """The one in which its release waits."""
    run: str | None = None
    """The address of its page in the Prefect UI."""


class ModelStatus(BaseModel):
    model: str
    place: str
    """Its destination, or else its output folder."""
    needs: list[str] = []
    """Why it needs a person."""
    error: str | None = None
    """Why its place could not be read. What is live there is then not known."""
    live: str | None = None
    since: Time | None = None
    night: Night | None = None
    held: list[str] = []
    """The releases that were rolled back, and may not be published again."""
    releases: list[Summary] = []
    """The oldest first."""

    @property
    def live_place(self) -> int | None:
        """Among `releases`."""
        return next((index for index, it in enumerate(self.releases) if it.name == self.live), None)

    @property
    def live_release(self) -> Summary | None:
        return None if self.live_place is None else self.releases[self.live_place]

    def series(self, kind: str) -> list[Reading | None]:
        """One of the fields of `Readings`, for each release."""
        return [getattr(release.readings, kind) for release in self.releases]

    def now(self, kind: str) -> Reading | None:
        return getattr(live.readings, kind) if (live := self.live_release) else None

    def before(self, kind: str) -> Reading | None:
        """The last reading that compares with the live release's, of an earlier one that is not held."""
        if (now := self.now(kind)) is None:
            return None
        earlier = (it for it in reversed(self.releases[: self.live_place]) if it.name not in self.held)
        readings = (getattr(release.readings, kind) for release in earlier)
        return next((it for it in readings if it and it.basis == now.basis), None)


class Status(BaseModel):
    catalog: Path
    as_of: Time
    page: Path
    models: list[ModelStatus]
    """Those that need a person come first."""

    @property
    def headline(self) -> str:
        count, total = sum(bool(model.needs) for model in self.models), len(self.models)
        if not count:
            return "No model needs a person."
        models = "model" if total == 1 else "models"
        return f"{count} of {total} {models} {'needs' if count == 1 else 'need'} a person."
