"""Publish the verified release as one commit."""

from __future__ import annotations

from pathlib import Path

from onnxship import progress
from onnxship.hub.published import Published
from onnxship.manifest import Source
from onnxship.settings import Settings


def check_push(settings: Settings) -> None:
    """Say before the export what would stop the upload after it."""
    if settings.push:
        from onnxship.hub.access import check_destination

        progress.report(f"checking access to {settings.push}")
        check_destination(settings.push, public=settings.public)


def hub_upload(folder: Path, source: Source, settings: Settings) -> Published:
    from onnxship.hub.upload import upload_release

    assert settings.push
    progress.report(f"uploading to {settings.push}")
    message = f"Release {source.name} at {(source.revision or source.fingerprint)[:12]}"
    return upload_release(folder, settings.push, public=settings.public, message=message)
