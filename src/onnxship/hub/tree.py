"""A repo's files at one commit, and whether they are the files that we hold."""

import hashlib
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from huggingface_hub import CommitInfo, CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.hf_api import RepoFile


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

    @cached_property
    def files(self) -> dict[str, RepoFile]:
        listed = (
            self.api.list_repo_tree(self.repo, revision=self.commit, recursive=True) if self.commit else ()
        )
        return {entry.path: entry for entry in listed if isinstance(entry, RepoFile)}

    def fetch(self, path: str, target: Path) -> bool:
        """False if there is no such file. A private repo's files are kept out of the shared cache."""
        with TemporaryDirectory(dir=target.parent) as cache:
            try:
                copy = self.api.hf_hub_download(self.repo, path, revision=self.commit, local_dir=cache)
            except RemoteEntryNotFoundError:
                return False
            Path(copy).rename(target)
        return True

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
