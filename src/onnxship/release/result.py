"""What a run gives back."""

from pathlib import Path
from typing import Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field

from onnxship.core.manifest import Manifest

Status = Literal["released", "unchanged", "held"]


class Published(BaseModel):
    """Where a release was published. `changed` is false if the destination had it already."""

    model_config = ConfigDict(frozen=True)

    repo: str
    """The destination: a Hub repo, a folder, a bucket or a model in MLflow."""
    commit: str
    """The destination's own name for the release: a commit, a folder in `releases` or a version's number."""
    url: str
    """Its web page or, in a folder or a bucket, its path."""
    changed: bool
    tag: str | None = None
    """A release in a pull request gets its tag once it is merged. Another tool's files get none."""
    pull_request: int | None = None
    warnings: tuple[str, ...] = ()
    """What differs from the release before it in a way that its users must hear of."""

    @property
    def version(self) -> str:
        """The tag, or else the commit: a token that may only open pull requests cannot tag."""
        return self.tag or self.commit[:8]

    @property
    def has_page(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    def with_warnings(self, *more: str) -> Self:
        return self.model_copy(update={"warnings": (*self.warnings, *more)})


class Release(BaseModel):
    status: Status
    """`unchanged` if the folder, or the destination if there is one, already held this release.

    `held` if a rollback took it down. The other fields then describe the live release.
    """
    folder: Path
    recommended: Path
    """The fastest released file, a proven one if there is any, or, with `goal="size"`, the smallest."""
    published: Published | None = None
    manifest: Manifest
    reasons: list[str] = []
    """Why it was built: `new`, or what changed since the last release, as in `weights` or `libraries`."""
    warnings: list[str] = []
    report: Path | None = None
    """The local copy of the report, with the rows whose answer changed. Only a run that built has one."""
    previous: Manifest | None = Field(None, exclude=True, repr=False)
    """What the run found when it began: the live release or, without a destination, that in the folder."""

    @classmethod
    def of(cls, manifest: Manifest, folder: Path, status: Status, **fields: Any) -> Self:
        recommended = folder / manifest.recommended
        return cls(status=status, folder=folder, recommended=recommended, manifest=manifest, **fields)


class HandedOff(BaseModel):
    """A run that a worker will carry out."""

    flow_run_id: UUID
    url: str | None
    """The run's page in the Prefect UI."""
