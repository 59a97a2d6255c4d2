"""What a run gives back."""

from pathlib import Path
from typing import Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel

from onnxship.core.manifest import Manifest
from onnxship.hub.published import Published

Status = Literal["released", "unchanged", "held"]


class Release(BaseModel):
    status: Status
    """`unchanged` if the folder, or the Hub repo if there is one, already held this release.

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

    @classmethod
    def of(cls, manifest: Manifest, folder: Path, status: Status, **fields: Any) -> Self:
        recommended = folder / manifest.recommended
        return cls(status=status, folder=folder, recommended=recommended, manifest=manifest, **fields)


class HandedOff(BaseModel):
    """A run that a worker will carry out."""

    flow_run_id: UUID
    url: str | None
    """The run's page in the Prefect UI."""
