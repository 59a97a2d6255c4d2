"""The folder of a release without `--out`. Two sources with the same last name each get their own."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from onnxship.core.errors import explained
from onnxship.core.hashing import hash_value
from onnxship.core.home import SNAPSHOTS, home
from onnxship.core.integrity import read_manifest
from onnxship.core.locks import is_locked
from onnxship.settings.source import label_of


@contextmanager
def default_folder(root: Path, source: str) -> Iterator[Path]:
    """`root/bert` for the first source called bert, and `root/lab-bert` if lab/bert then asks.

    It is the source's own during the block, and afterwards if the folder was made.
    """
    label, place = label_of(source), Path(source)
    if SNAPSHOTS in place.parts:  # A live model is saved in a new place every time.
        yield root / label
        return
    longer = f"{place.parent.name}-{label}".lstrip("-")
    folders = [root / name for name in (label, longer, f"{longer}-{hash_value(source)[:8]}")]
    with ExitStack() as claim:
        with explained("choosing the release's folder"), FileLock(home() / "owners" / "all.lock"):
            owners = {folder: _owner(folder) for folder in folders}
            own = (folder for folder in folders if owners[folder] == source)
            folder = next(own, None) or next((it for it in folders if owners[it] is None), folders[-1])
            _record(folder).write_text(source, encoding="utf-8")
            fcntl.flock(claim.enter_context(_record(folder).open()), fcntl.LOCK_SH)
        yield folder


def _owner(folder: Path) -> str | None:
    """The source that took the folder. A checkpoint that has moved away gives it up."""
    if (record := _record(folder)).is_file() and (folder.exists() or is_locked(record)):
        source = record.read_text(encoding="utf-8")
        return None if Path(source).is_absolute() and not Path(source).exists() else source
    manifest = read_manifest(folder)  # It names a Hub source in full, but not a local one.
    return manifest.source.name if manifest and manifest.source.revision else None


def _record(folder: Path) -> Path:
    return home() / "owners" / hash_value(folder)
