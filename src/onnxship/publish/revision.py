"""One version at a destination, read as a release: what it is called, and whether its files are whole."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onnxship.core import progress
from onnxship.core.hashing import hash_file, hash_value
from onnxship.core.integrity import parse_manifest
from onnxship.core.manifest import MANIFEST, README, Manifest
from onnxship.core.model_files import companion_files
from onnxship.publish.identity import made_of

TAG_PREFIX = "release-"
GRAPH_ENDINGS = (".onnx", ".ort")
Record = dict[str, Any]
"""A manifest as it was written. `Manifest` would drop unknown fields, and fill in defaults."""


class Revision(ABC):
    """Making one costs no request, and reading one file does not list the others."""

    def __init__(self, place: str, version: str | None) -> None:
        self.place = place
        self.version = version
        """The destination's own name for it: a commit, a folder or a number. None where there is nothing."""
        self._read: dict[str, bytes | None] = {}

    # What a destination supplies

    @abstractmethod
    def fetch(self, path: str, target: Path) -> bool:
        """Copy one file to `target`. False if there is no such file."""

    @abstractmethod
    def stored_paths(self) -> Collection[str]: ...

    def stored_hash(self, path: str) -> str | None:
        """A file's SHA-256, if that can be told without a download."""
        return None

    # Its files

    @cached_property
    def files(self) -> Collection[str]:
        """Those of the release that are there."""
        return {MANIFEST, README, *self.listed}.intersection(self.stored_paths()) if self.record else ()

    def read(self, path: str) -> bytes | None:
        if self.version and path not in self._read:
            with TemporaryDirectory() as scratch:
                copy = Path(scratch, "file")
                self._read[path] = copy.read_bytes() if self.fetch(path, copy) else None
        return self._read.get(path)

    def has(self, path: str, sha256: str, copy_in: Path | None = None) -> bool:
        """Whether the file is here with this hash. A true copy in `copy_in` may save a download."""
        if path not in self.files:
            return False
        if known := self.stored_hash(path):
            return known == sha256
        with TemporaryDirectory() as scratch:
            return self.fetch(path, copy := Path(scratch, "file")) and hash_file(copy) == sha256

    def download(self, path: str, folder: Path, near: Path | None = None) -> None:
        """A true copy in the folder `near` saves the transfer."""
        (target := folder / path).parent.mkdir(parents=True, exist_ok=True)
        if near and (near / path).is_file():
            shutil.copyfile(near / path, target)
            if self.has(path, hash_file(target), folder):
                return
            target.unlink()
        self.fetch(path, target)

    def download_release(self, folder: Path, near: Path | None = None) -> None:
        """Into the empty `folder`. A file that is missing is left for the caller's check to find."""
        assert self.manifest
        for name in progress.track([MANIFEST, *self.manifest.files], f"downloading from {self.place}"):
            if name in self.files:
                self.download(name, folder, near)

    # As a release

    @cached_property
    def manifest(self) -> Manifest | None:
        return parse_manifest(self.read(MANIFEST))

    @cached_property
    def record(self) -> Record | None:
        return without_readme(record) if (record := parse_record(self.read(MANIFEST))) else None

    @property
    def tag(self) -> str:
        assert self.record
        return tag_of(self.record)

    @property
    def listed(self) -> dict[str, str]:
        """The hashes in the manifest, but for that of the README."""
        return self.record["files"] if self.record else {}

    def is_ours(self, path: str) -> bool:
        """Whether the manifest lists the file, and nobody has replaced it since."""
        return path in self.listed and self.has(path, self.listed[path])

    @property
    def damaged_files(self) -> list[str]:
        return [path for path in self.listed if not self.is_ours(path)]

    @property
    def graph_files(self) -> list[str]:
        return sorted(path for path in self.files if path.lower().endswith(GRAPH_ENDINGS))

    def describe_as_live(self) -> str:
        """It stays on the run's page, so it must still be true after a later release or a rollback."""
        lead = f"As of this run, {self.place} had"
        if self.manifest:
            return f"{lead} {self.tag} live, made of {made_of(self.manifest.source)}."
        if self.version and self.foreign_graphs:
            return f"{lead} ONNX files that are not onnxship's, at commit {self.version[:8]}."
        return f"{lead} no release."

    # Only in a Hub repo do other people's files lie among those of a release.

    @property
    def foreign_graphs(self) -> list[str]:
        """The ONNX files that someone else put there."""
        return []

    def foreign_release(self, live: "Revision") -> list[str]:
        """Of a version without a manifest, the files that make up its model, or that `live` has replaced."""
        return []

    def shares(self, path: str, other: "Revision") -> bool:
        """Whether both have the same file there."""
        return path in self.listed and self.listed[path] == other.listed.get(path)


def tag_of(record: Record) -> str:
    """It is made from the manifest, so a release has the same tag wherever and whenever it is published."""
    return f"{TAG_PREFIX}{str(record.get('created'))[:10]}-{hash_value(without_readme(record))[:8]}"


def parse_record(text: bytes | None) -> Record | None:
    try:
        manifest = json.loads(text or b"")
    except ValueError:
        return None
    return manifest if isinstance(manifest, dict) and isinstance(manifest.get("files"), dict) else None


def without_readme(record: Record) -> Record:
    """The user may edit the README at any time, and that makes no other release."""
    return record | {"files": {path: sha256 for path, sha256 in record["files"].items() if path != README}}


def companions(names: Collection[str]) -> list[str]:
    """The config, tokenizer and processor files, with the configs of sentence-transformers' modules."""
    return sorted({*companion_files(names), *(name for name in names if name.endswith("/config.json"))})
