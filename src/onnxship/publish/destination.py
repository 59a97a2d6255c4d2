"""What publishing needs of a place that keeps releases. Each file in `destinations/` is one such place."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_file
from onnxship.core.manifest import MANIFEST, README
from onnxship.publish.holds import Holds
from onnxship.publish.revision import Record, Revision, parse_record, tag_of, without_readme
from onnxship.release.result import Published

READ = "read"
ABANDONED_AFTER = timedelta(days=1)
"""An upload that never went live, and is this much older than the live release, is no longer under way."""


class Move(BaseModel):
    """A version became the live one, by a release or by a rollback."""

    version: str
    tag: str | None
    """None for a Hub commit that someone else made."""
    time: datetime


@dataclass(frozen=True)
class Upload:
    """A verified release on its way to a destination."""

    folder: Path
    record: Record
    title: str

    @classmethod
    def of(cls, folder: Path, title: str) -> Self:
        path = folder / MANIFEST
        record = parse_record(path.read_bytes() if path.is_file() else None)
        if record is None or README not in record["files"]:
            raise BadInput(f"{path} is missing or is not a release's manifest. Build the release again.")
        present = {name: hash_file(folder / name) for name in record["files"] if (folder / name).is_file()}
        if altered := [name for name, sha256 in record["files"].items() if present.get(name) != sha256]:
            raise BadInput(
                f"The release in {folder} changed after it was verified: {', '.join(altered)}. "
                "Build it again."
            )
        return cls(folder, record, title)

    @property
    def tag(self) -> str:
        return tag_of(self.record)

    @property
    def hashes(self) -> dict[str, str]:
        """Of all that is published: the files that the manifest vouches for, and then the manifest."""
        return self.record["files"] | {MANIFEST: hash_file(self.folder / MANIFEST)}

    def is_whole_in(self, revision: Revision) -> bool:
        record = without_readme(self.record)
        return revision.record == record and all(
            revision.has(path, sha256, self.folder) for path, sha256 in record["files"].items()
        )


class Destination(ABC):
    """A place as it stood at the first look. A write succeeds only if nobody has changed it since.

    So what was compared with `live` replaces that very release. To look again, open it again.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def session(self, verb: str) -> AbstractContextManager[object]:
        """In the block, the library's errors become ours. `verb` completes "Could not ... NAME"."""

    @abstractmethod
    def check(self) -> None:
        """Raise `BadInput` if publishing is known to fail. It leaves nothing behind."""

    @property
    @abstractmethod
    def live(self) -> Revision: ...

    @property
    @abstractmethod
    def holds(self) -> Holds: ...

    @property
    @abstractmethod
    def log(self) -> list[Move]:
        """The newest first. Its cost does not grow by a request for each release."""

    @abstractmethod
    def at(self, version: str) -> Revision: ...

    @abstractmethod
    def confirm(self) -> Published:
        """Where the live release is. It first adds what a killed writer left undone, such as a tag."""

    @abstractmethod
    def put(self, upload: Upload, holds: Holds, warnings: Sequence[str]) -> Published:
        """Store a release, and make it the live one with these holds."""

    @abstractmethod
    def restore(self, old: Revision, holds: Holds) -> Published:
        """Make a stored release the live one with these holds."""

    @abstractmethod
    def delete(self, versions: Collection[str]) -> None:
        """Delete these, and what killed publishers left behind long ago."""

    @property
    def is_served(self) -> bool:
        """Whether readers get the live release. They may not, until `confirm`, if its writer was killed."""
        return True

    def prepare(self) -> None:
        """Before the first look of an upload."""
        self.check()

    def find(self, upload: Upload) -> Published | None:
        """Where the release is, if an earlier try has published it."""
        return self.confirm() if upload.is_whole_in(self.live) else None

    def named(self, name: str) -> Revision | None:
        """By its tag or its version."""
        return next((self.at(move.version) for move in self.log if name in (move.tag, move.version)), None)
