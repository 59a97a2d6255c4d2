"""What `onnxship diff` finds. `--json` prints it as it is."""

from typing import Any

from pydantic import BaseModel

from onnxship.core.manifest import Manifest


class Difference(BaseModel):
    topic: str
    """One of source, settings, inputs, outputs, labels, files, recipe and figures."""
    name: str
    a: str | None
    b: str | None
    """None where that release has no such thing."""


class ChangedRow(BaseModel):
    where: str
    input: str
    """The row's text, or the path of its file."""
    label: str | None = None
    """The right class, if the data names it."""
    a: str | None
    b: str | None
    """None where an answer is only numbers, as a vector is."""
    moved: float | None = None
    """For those, their RMS difference as a share of their size."""


class Rows(BaseModel):
    """How the two releases' recommended files answer the same raw rows."""

    compared: int
    skipped: int = 0
    """The rows that neither release takes."""
    changed: list[ChangedRow]
    options: dict[str, Any] = {}
    """What both were asked with, where a row alone is no question."""


class Side(BaseModel):
    name: str
    manifest: Manifest


class Diff(BaseModel):
    a: Side
    b: Side
    differences: list[Difference]
    notes: list[str]
    """What must be known to read the differences rightly."""
    rows: Rows | None = None
