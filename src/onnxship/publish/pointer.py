"""What a folder and a bucket share: a folder for each release, and one small file that names the live one.

A release's folder has one writer, and is never written again. The pointer moves last, and holds the log and
the holds too, so all three change at once.
"""

import re
import secrets
from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from onnxship.core import progress
from onnxship.core.errors import BadInput, TransientFault
from onnxship.core.integrity import refuse_newer_format
from onnxship.core.manifest import MANIFEST
from onnxship.publish.destination import ABANDONED_AFTER, Destination, Move, Upload
from onnxship.publish.holds import Hold, Holds
from onnxship.publish.revision import Revision
from onnxship.release.result import Published
from onnxship.settings.destination import POINTER

RELEASES = "releases"
BEGUN = "%Y%m%d-%H%M%S"
VERSION = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
"""When its upload began, in UTC, and a random part."""


class Pointer(BaseModel):
    """Released pointers must open for ever: add fields with defaults, and never rename or remove one."""

    format_version: Literal[1] = 1
    path: str | None = None
    """The live release's folder, relative to this file. It is all that a server needs to read."""
    log: list[Move] = []
    holds: list[Hold] = []

    @classmethod
    def of(cls, log: list[Move], holds: Holds) -> Self:
        return cls(path=f"{RELEASES}/{log[0].version}", log=log, holds=holds.holds)

    @classmethod
    def parse(cls, text: bytes | None, place: str) -> Self:
        if text is None:
            return cls()
        refuse_newer_format(text, POINTER)
        with suppress(ValidationError):
            pointer = cls.model_validate_json(text)
            is_ours = all(VERSION.fullmatch(move.version) for move in pointer.log)
            if is_ours and pointer.log and pointer.path == f"{RELEASES}/{pointer.live}":
                return pointer
        raise BadInput(
            f"{POINTER} in {place} is damaged or was edited, so what is live is not known. Restore it from "
            "a backup. Or delete it to start a new history, without the earlier releases and their holds."
        )

    @property
    def live(self) -> str | None:
        return self.log[0].version if self.log else None

    @property
    def text(self) -> bytes:
        return f"{self.model_dump_json(indent=2)}\n".encode()


class PointerDestination(Destination):
    # What a storage supplies

    @abstractmethod
    def read_pointer(self) -> tuple[bytes | None, Any]:
        """Its text, and a token for `swap_pointer`."""

    @abstractmethod
    def swap_pointer(self, pointer: Pointer, token: Any) -> bool:
        """Replace it in one step, unless it has changed since `token` was given."""

    @abstractmethod
    def store(self, version: str, name: str, upload: Upload, sha256: str) -> None:
        """Copy one file of the upload, durably."""

    @abstractmethod
    def remove(self, version: str) -> None: ...

    @abstractmethod
    def stored_versions(self) -> list[str]: ...

    # The protocol

    @cached_property
    def _seen(self) -> tuple[Pointer, Any]:
        text, token = self.read_pointer()
        return Pointer.parse(text, self.name), token

    @abstractmethod
    def at(self, version: str | None) -> Revision: ...

    @cached_property
    def live(self) -> Revision:
        return self.at(self._seen[0].live)

    @property
    def holds(self) -> Holds:
        return Holds(holds=self._seen[0].holds)

    @property
    def log(self) -> list[Move]:
        return self._seen[0].log

    def confirm(self) -> Published:
        return self._published(self.log[0], changed=False)

    def put(self, upload: Upload, holds: Holds, warnings: Sequence[str]) -> Published:
        version, hashes = f"{datetime.now(UTC):{BEGUN}}-{secrets.token_hex(3)}", upload.hashes
        try:
            for name in progress.track(list(hashes), f"uploading to {self.name}"):
                self.store(version, name, upload, hashes[name])
            if not upload.is_whole_in(self.at(version)):
                raise TransientFault(f"The files that {self.name} stored are not the release's. Run again.")
        except Exception:
            self._discard(version)
            raise
        move = Move(version=version, tag=upload.tag, time=datetime.now(UTC))
        self._swap(Pointer.of([move, *self.log], holds), or_discard=version)
        return self._published(move, changed=True, warnings=warnings)

    def restore(self, old: Revision, holds: Holds) -> Published:
        if old.version == self.live.version:
            return self.confirm()
        move = Move(version=old.version, tag=old.tag, time=datetime.now(UTC))
        self._swap(Pointer.of([move, *self.log], holds))
        return self._published(move, changed=True)

    def delete(self, versions: Collection[str]) -> None:
        """They leave the log first, so that a rollback to one of them that is under way fails."""
        kept = [move for move in self.log if move.version not in versions]
        if versions:
            self._swap(Pointer.of(kept, self.holds))
        # An upload that began before the pointer last moved can no longer move it.
        long_ago = f"{kept[0].time - ABANDONED_AFTER:{BEGUN}}"
        unlisted = set(filter(VERSION.fullmatch, self.stored_versions())) - {it.version for it in kept}
        for version in sorted(unlisted):
            # The manifest is stored last. A folder that has one may be of a history whose pointer was lost.
            if version in versions or (version < long_ago and self.at(version).read(MANIFEST) is None):
                self.remove(version)

    def _swap(self, pointer: Pointer, or_discard: str | None = None) -> None:
        before, token = self._seen
        if self.swap_pointer(pointer, token):
            return
        # A library that repeats a request whose reply was lost is refused because of its own first try.
        now = Pointer.parse(self.read_pointer()[0], self.name)
        if now.log[-len(pointer.log) :] == pointer.log:
            return
        if or_discard and now != before and all(move.version != or_discard for move in now.log):
            self._discard(or_discard)
        raise TransientFault(
            f"Someone else changed {self.name} meanwhile, so nothing was replaced. Run again."
        )

    def _discard(self, version: str) -> None:
        with suppress(Exception):  # The fault that led here is the one to report.
            self.remove(version)

    def _published(self, move: Move, *, changed: bool, warnings: Sequence[str] = ()) -> Published:
        url = f"{self.name}/{RELEASES}/{move.version}"
        fields = {"changed": changed, "tag": move.tag, "warnings": warnings}
        return Published(repo=self.name, commit=move.version, url=url, **fields)
