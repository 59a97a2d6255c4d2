"""Publish the verified release as one commit."""

from functools import partial
from pathlib import Path

from onnxship.core import progress
from onnxship.core.hashing import hash_value
from onnxship.core.integrity import read_manifest
from onnxship.core.manifest import Source
from onnxship.export.record import Export
from onnxship.hub.published import RELEASE_TITLE, Published, made_of
from onnxship.publish.ingredients import Ingredients, ingredients_of
from onnxship.settings import Settings


def check_push(settings: Settings) -> None:
    """Say before the export what would stop the upload after it."""
    if settings.push:
        from onnxship.hub.access import check_destination

        progress.report(f"checking access to {settings.push}")
        check_destination(settings.push, public=settings.public, pull_request=settings.pull_request)


def hub_upload(folder: Path, exported: Export, settings: Settings) -> Published:
    from onnxship.publish.review import review_release
    from onnxship.publish.upload import upload_release

    manifest = read_manifest(folder)
    assert manifest and settings.push
    progress.report(f"uploading to {settings.push}")
    return upload_release(
        folder,
        settings.push,
        public=settings.public,
        message=commit_title(manifest.source, ingredients_of(manifest), settings),
        pull_request=settings.pull_request,
        review=partial(review_release, folder, exported, settings),
    )


def commit_title(source: Source, ingredients: Ingredients, settings: Settings) -> str:
    """A pull request is found again by its title, which therefore holds a hash of the ingredients."""
    if not settings.pull_request:
        return f"{RELEASE_TITLE} {made_of(source)}"
    counted = ingredients if settings.publish_upgrades else ingredients | {"libraries": ""}
    return f"{RELEASE_TITLE} {source.name} ({hash_value(counted)[:12]})"
