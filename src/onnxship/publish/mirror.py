"""Bring a published release to a local folder, without building anything."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from onnxship.core.integrity import altered_files, fixed_files, read_manifest, same_release
from onnxship.core.manifest import README
from onnxship.hub.readme import carry_over, read_readme
from onnxship.release.folder import replacing

if TYPE_CHECKING:
    from onnxship.publish.revision import Revision


class _Damaged(Exception):
    """Leaves the folder as it was."""


def mirror(tree: Revision, folder: Path) -> bool:
    """Make `folder` hold the release at `tree`. False if the repo's files are not those of its manifest."""
    manifest, local = tree.manifest, read_manifest(folder)
    assert manifest
    if local and same_release(local, manifest) and not altered_files(folder, local):
        return all(tree.holds(folder, name, sha256) for name, sha256 in fixed_files(local).items())
    with suppress(_Damaged), replacing(folder) as staging:
        tree.download_release(staging, near=folder)
        if altered_files(staging, manifest):
            raise _Damaged
        _keep_users_text(folder, staging / README)
        return True
    return False


def _keep_users_text(folder: Path, downloaded: Path) -> None:
    if (existing := read_readme(folder)) is not None:
        released = downloaded.read_bytes().decode(errors="surrogateescape") if downloaded.is_file() else ""
        downloaded.write_bytes(carry_over(existing, released).encode(errors="surrogateescape"))
