"""A repo's files at one commit, and whether they are the files that we hold."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from huggingface_hub import HfApi
from huggingface_hub.hf_api import RepoFile

from onnxship.core.integrity import parse_manifest
from onnxship.core.manifest import MANIFEST, Manifest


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

    @cached_property
    def manifest_text(self) -> bytes | None:
        return self.read(MANIFEST)

    @cached_property
    def manifest(self) -> Manifest | None:
        return parse_manifest(self.manifest_text)

    def read(self, path: str) -> bytes | None:
        if path not in self.files:
            return None
        if path not in self._read:
            # A private repo's files have no business in a cache that may be shared.
            with TemporaryDirectory() as cache:
                copy = self.api.hf_hub_download(self.repo, path, revision=self.commit, cache_dir=cache)
                self._read[path] = Path(copy).read_bytes()
        return self._read[path]

    def download(self, path: str, folder: Path) -> None:
        with TemporaryDirectory(dir=folder) as cache:
            copy = self.api.hf_hub_download(self.repo, path, revision=self.commit, local_dir=cache)
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            Path(copy).rename(folder / path)

    def has(self, path: str, sha256: str) -> bool:
        """Whether the file is here with this hash. One outside LFS is read to tell."""
        if (file := self.files.get(path)) is None:
            return False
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


def _digest(source: Path | bytes, algorithm: str, header: bytes = b"") -> str:
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.new(algorithm, header)).hexdigest()
