"""Bring a published release to a local folder, without building anything."""

from contextlib import suppress
from pathlib import Path

from onnxship.core import progress
from onnxship.core.integrity import altered_files, fixed_files, read_manifest, same_release
from onnxship.core.manifest import MANIFEST, README
from onnxship.hub.readme import carry_over, read_readme
from onnxship.hub.tree import Content, Tree
from onnxship.release.folder import replacing


class _Damaged(Exception):
    pass


def download_release(tree: Tree, folder: Path) -> None:
    """Into the empty `folder`. A file that the repo lacks is left for the caller's check to find."""
    assert tree.manifest
    for name in progress.track([MANIFEST, *tree.manifest.files], f"downloading from {tree.repo}"):
        if name in tree.files:
            tree.download(name, folder)


def mirror(tree: Tree, folder: Path) -> bool:
    """Make `folder` hold the release at `tree`. False if the repo's files are not those of its manifest."""
    manifest, local = tree.manifest, read_manifest(folder)
    assert manifest
    if local and same_release(local, manifest) and not altered_files(folder, local):
        return not tree.lacks({name: Content(folder / name, sha) for name, sha in fixed_files(local).items()})
    with suppress(_Damaged):
        with replacing(folder) as staging:
            download_release(tree, staging)
            if altered_files(staging, manifest):
                raise _Damaged
            _keep_users_text(folder, staging / README)
        return True
    return False


def _keep_users_text(folder: Path, downloaded: Path) -> None:
    if (existing := read_readme(folder)) is not None:
        released = downloaded.read_bytes().decode(errors="surrogateescape") if downloaded.is_file() else ""
        downloaded.write_bytes(carry_over(existing, released).encode(errors="surrogateescape"))
