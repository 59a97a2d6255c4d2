"""A repo's files at one commit, and whether they are the files that we hold."""

import hashlib
import io
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from huggingface_hub import CommitInfo, CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import RevisionNotFoundError
from huggingface_hub.hf_api import GitCommitInfo, RepoFile


@dataclass(frozen=True)
class Content:
    """What a file should hold, on disk or in memory."""

    source: Path | bytes
    sha256: str

    @classmethod
    def of(cls, source: Path | bytes) -> Self:
        return cls(source, _digest(source, "sha256"))

    def is_stored_as(self, file: RepoFile) -> bool:
        if file.lfs is not None:
            return file.lfs.sha256 == self.sha256
        # Outside LFS the Hub gives only git's id, which hashes a header along with the bytes.
        size = len(self.source) if isinstance(self.source, bytes) else self.source.stat().st_size
        algorithm = "sha256" if len(file.blob_id) == 64 else "sha1"
        return file.blob_id == _digest(self.source, algorithm, header=b"blob %d\0" % size)


class Tree:
    """The listing of one commit. A repo with no commit yet has `None`, and no files."""

    def __init__(self, api: HfApi, repo: str, commit: str | None) -> None:
        self.api = api
        self.repo = repo
        self.commit = commit
        entries = api.list_repo_tree(repo, revision=commit, recursive=True) if commit else ()
        self.files = {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}
        self._read: dict[str, bytes] = {}

    def at(self, commit: str | None) -> Self:
        return type(self)(self.api, self.repo, commit)

    def named(self, revision: str | None) -> Self | None:
        """The commit that a tag, a branch or a pull request's ref names now, if there is such a name."""
        try:
            return self.at(self.api.model_info(self.repo, revision=revision).sha)
        except RevisionNotFoundError:
            return None

    def history(self) -> list[GitCommitInfo]:
        """This commit and those before it, the newest first."""
        return self.api.list_repo_commits(self.repo, revision=self.commit)

    def read(self, path: str) -> bytes | None:
        if path not in self.files:
            return None
        if path not in self._read:
            # A private repo's files have no business in a cache that may be shared.
            with TemporaryDirectory() as cache:
                copy = self.api.hf_hub_download(self.repo, path, revision=self.commit, cache_dir=cache)
                self._read[path] = Path(copy).read_bytes()
        return self._read[path]

    def download(self, path: str, folder: Path, near: Path | None = None) -> None:
        """A true copy in the folder `near` saves the transfer."""
        (target := folder / path).parent.mkdir(parents=True, exist_ok=True)
        if near and (near / path).is_file():
            shutil.copyfile(near / path, target)
            if Content.of(target).is_stored_as(self.files[path]):
                return
        with TemporaryDirectory(dir=folder) as cache:
            copy = self.api.hf_hub_download(self.repo, path, revision=self.commit, local_dir=cache)
            Path(copy).rename(target)

    def has(self, path: str, sha256: str, copy_in: Path | None = None) -> bool:
        """Whether the file is here with this hash. One outside LFS is read, from `copy_in` if it is given."""
        if (file := self.files.get(path)) is None:
            return False
        if copy_in:
            return Content(copy_in / path, sha256).is_stored_as(file)
        return (file.lfs.sha256 if file.lfs else Content.of(self.read(path) or b"").sha256) == sha256

    def shares(self, path: str, other: Self) -> bool:
        """Whether both commits have the same file there."""
        mine, theirs = self.files.get(path), other.files.get(path)
        return mine is not None and theirs is not None and mine.blob_id == theirs.blob_id

    def lacks(self, wanted: Mapping[str, Content]) -> list[str]:
        """The paths that are missing here or hold something else."""
        return [
            path
            for path, content in wanted.items()
            if path not in self.files or not content.is_stored_as(self.files[path])
        ]

    def commit_on_top(
        self, retired: Iterable[str], wanted: Mapping[str, Content], *more: CommitOperation, **options: Any
    ) -> CommitInfo:
        """Delete the `retired` files and add the `wanted` ones, unless the branch has moved on since."""
        deletions = (CommitOperationDelete(path, is_folder=False) for path in retired)
        additions = (CommitOperationAdd(path, wanted[path].source) for path in self.lacks(wanted))
        operations = [*deletions, *additions, *more]
        return self.api.create_commit(self.repo, operations, parent_commit=self.commit, **options)


def _digest(source: Path | bytes, algorithm: str, header: bytes = b"") -> str:
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.new(algorithm, header)).hexdigest()
