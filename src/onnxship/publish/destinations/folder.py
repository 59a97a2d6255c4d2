"""A folder on a local or shared disk. Beside the pointer, the link `current` leads to the live release."""

import errno
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from onnxship.core.errors import BadInput, OutsideFault, TransientFault
from onnxship.core.hashing import hash_file
from onnxship.core.manifest import MANIFEST
from onnxship.core.paths import nearest_existing
from onnxship.publish.destination import Upload
from onnxship.publish.pointer import RELEASES, Pointer, PointerDestination
from onnxship.publish.revision import Revision
from onnxship.release.result import Published
from onnxship.settings.destination import POINTER

CURRENT, LOCK = "current", ".onnxship.lock"
LOCK_SECONDS = 60


class Subfolder(Revision):
    def __init__(self, root: Path, version: str | None) -> None:
        super().__init__(str(root), version)
        self._folder = root / RELEASES / str(version)

    def fetch(self, path: str, target: Path) -> bool:
        return (self._folder / path).is_file() and bool(shutil.copyfile(self._folder / path, target))

    def read(self, path: str) -> bytes | None:
        return (self._folder / path).read_bytes() if (self._folder / path).is_file() else None

    def stored_paths(self) -> Collection[str]:
        return [it.relative_to(self._folder).as_posix() for it in self._folder.rglob("*") if it.is_file()]

    def stored_hash(self, path: str) -> str:
        return hash_file(self._folder / path)


class Folder(PointerDestination):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._root = Path(name)

    @contextmanager
    def session(self, verb: str) -> Iterator[None]:
        could_not = f"Could not {verb} {self.name}"
        try:
            yield
        except Timeout:
            raise TransientFault(f"{could_not}: another process keeps {LOCK} locked. Run again.") from None
        except OSError as error:
            cause = (
                f"{could_not}: {error.strerror or error}{f' ({error.filename})' if error.filename else ''}."
            )
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.ENAMETOOLONG):
                raise BadInput(f"{cause} Check the path and its permissions.") from None
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise OutsideFault(f"{cause} Free some space. With --keep, old releases go.") from None
            raise TransientFault(f"{cause} Check the disk, and run again.") from None

    def check(self) -> None:
        root, existing = self._root, nearest_existing(self._root)
        if not existing.is_dir():
            raise BadInput(f"{existing} is a file, so releases cannot go to {root}. Choose another --push.")
        if (root / MANIFEST).exists():
            raise BadInput(f"{root} is one release, and no place for many. Give --push a folder of its own.")
        link = root / CURRENT
        if os.path.lexists(link) and not (link.is_symlink() and link.readlink().parent == Path(RELEASES)):
            raise BadInput(
                f"{link} is not onnxship's, and would be replaced. Move it, or choose another --push."
            )
        with TemporaryDirectory(dir=existing, prefix=".onnxship-") as trial:
            try:
                Path(trial, CURRENT).symlink_to(RELEASES)
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS):
                    raise
                raise BadInput(
                    f"The disk of {root} has no symbolic links, and `{CURRENT}` is one. "
                    "Choose another disk, or a bucket."
                ) from None

    def at(self, version: str | None) -> Revision:
        return Subfolder(self._root, version)

    @property
    def is_served(self) -> bool:
        link = self._root / CURRENT
        return link.is_symlink() and link.readlink() == Path(RELEASES, str(self.live.version))

    def confirm(self) -> Published:
        if not self.is_served:
            with self._locked():
                self._link(Pointer.parse(self.read_pointer()[0], self.name)).replace(self._root / CURRENT)
                _flush(self._root)
        return super().confirm()

    def read_pointer(self) -> tuple[bytes | None, bytes | None]:
        with suppress(FileNotFoundError):
            text = (self._root / POINTER).read_bytes()
            return text, text
        return None, None

    def swap_pointer(self, pointer: Pointer, token: bytes | None) -> bool:
        with self._locked():
            if self.read_pointer()[1] != token:
                return False
            # Both are written before either moves, so a full disk cannot part them.
            link, draft = self._link(pointer), self._root / f".{POINTER}.new"
            draft.unlink(missing_ok=True)
            draft.write_bytes(pointer.text)
            _flush(draft)
            draft.replace(self._root / POINTER)
            link.replace(self._root / CURRENT)
            _flush(self._root)
        return True

    def store(self, version: str, name: str, upload: Upload, sha256: str) -> None:
        target = self._root / RELEASES / version / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(upload.folder / name, target)
        _flush(target, *(folder for folder in target.parents if folder.is_relative_to(self._root)))

    def remove(self, version: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / RELEASES / version)

    def stored_versions(self) -> list[str]:
        return [path.name for path in (self._root / RELEASES).iterdir()]

    def _locked(self) -> FileLock:
        """The system frees it when its holder dies. It is held for two renames, and never for a copy."""
        return FileLock(self._root / LOCK, timeout=LOCK_SECONDS)

    def _link(self, pointer: Pointer) -> Path:
        """A new link to rename over `current`. It is relative, so the disk may be mounted anywhere."""
        link = self._root / f".{CURRENT}.new"
        link.unlink(missing_ok=True)
        link.symlink_to(str(pointer.path), target_is_directory=True)
        return link


def _flush(*paths: Path) -> None:
    """Files, and folders for their entries. After a power cut, the pointer must not name empty files."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
