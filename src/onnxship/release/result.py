"""What a run gives back."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from onnxship.hub.published import Published
from onnxship.manifest import Manifest


class Release(BaseModel):
    status: Literal["released", "unchanged"]
    """`unchanged` if the folder, and the Hub repo if there is one, already held this release."""
    folder: Path
    recommended: Path
    """The fastest file that passed the gate."""
    published: Published | None = None
    manifest: Manifest
