"""Publish a release folder, whole or not at all.

Every call plans from what the destination holds now, so calling again after any fault is safe.
"""

from collections.abc import Callable
from pathlib import Path

from onnxship.core.integrity import refuse_newer_format
from onnxship.core.manifest import MANIFEST
from onnxship.publish.destination import Destination, Upload
from onnxship.publish.destinations import open_destination
from onnxship.publish.holds import Holds
from onnxship.publish.retention import keep_last
from onnxship.release.result import Published

Review = Callable[[Destination], tuple[list[str], Holds]]
"""Refuses a release, or gives its warnings and the holds that remain."""


def upload_release(
    folder: Path,
    name: str,
    *,
    message: str,
    public: bool = False,
    pull_request: bool = False,
    keep: int | None = None,
    review: Review = lambda destination: ([], destination.holds),
) -> Published:
    """Make the release in `folder` the live one. `review` sees the very release that ours will follow."""
    upload = Upload.of(folder, message)
    with open_destination(name, "publish to", public=public, pull_request=pull_request) as destination:
        destination.prepare()
        refuse_newer_format(destination.live.read(MANIFEST), MANIFEST)
        if not (published := destination.find(upload)):
            if destination.live.manifest:
                destination.confirm()
            warnings, holds = review(destination)
            published = destination.put(upload, holds, warnings)
    return published.with_warnings(*keep_last(name, keep)) if keep else published
