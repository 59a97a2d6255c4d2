"""Compare the verified release with the live one, and publish it."""

from functools import partial
from pathlib import Path

from onnxship.core import progress
from onnxship.core.integrity import read_manifest
from onnxship.export.record import Export
from onnxship.publish.identity import commit_title, ingredients_of
from onnxship.publish.upload import upload_release
from onnxship.release.result import Published
from onnxship.settings import Settings


def publish_release(folder: Path, exported: Export, settings: Settings) -> Published:
    from onnxship.publish.review import review_release

    manifest = read_manifest(folder)
    assert manifest and settings.push
    progress.report(f"uploading to {settings.push}")
    return upload_release(
        folder,
        settings.push,
        message=commit_title(manifest.source, ingredients_of(manifest), settings),
        public=settings.public,
        pull_request=settings.pull_request,
        keep=settings.keep,
        review=partial(review_release, folder, manifest, exported, settings),
    )
