"""Which model a release folder belongs to. Without `--out`, a run never takes another model's folder.

That release may be the only copy of its model. The owners are recorded in onnxship's home, because a
manifest is published and so holds no local path.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from onnxship.core.errors import BadInput, explained
from onnxship.core.hashing import fingerprint, hash_value
from onnxship.core.home import OF_A_TRAINER, SNAPSHOTS, home
from onnxship.core.integrity import read_manifest
from onnxship.core.machine import is_locked
from onnxship.core.manifest import Manifest
from onnxship.core.model_files import list_folder, weight_files
from onnxship.settings.source import label_of

CHOOSING = "choosing the release's folder"


def find_default_folder(root: Path, source: str) -> Path:
    """`root/bert` for the first model called bert, and `root/lab-bert` for lab/bert. It claims nothing."""
    model, label = _identity(source), label_of(source)
    parent = Path(model).parent.name
    longer = f"{label}-{parent}" if _is_live(model) else f"{parent}-{label}".lstrip("-")
    folders = [root / name for name in (label, longer, f"{longer}-{hash_value(model)[:8]}")]
    with explained(CHOOSING):
        own = (folder for folder in folders if _belongs_to(model, folder))
        free = (folder for folder in folders if _owner(folder) is None and read_manifest(folder) is None)
        return next(own, None) or next(free, folders[-1])


@contextmanager
def default_folder(root: Path, source: str) -> Iterator[Path]:
    """Claim that folder. It is the model's own during the block, and afterwards if the folder was made."""
    with ExitStack() as claim:
        with explained(CHOOSING), FileLock(home() / "owners" / "all.lock"):
            folder = find_default_folder(root, source)
            _set_owner(folder, source, by_default=True)
            fcntl.flock(claim.enter_context(_record(folder).open()), fcntl.LOCK_SH)
        yield claim.enter_context(named_folder(folder, source, by_default=True))


@contextmanager
def named_folder(folder: Path, source: str, *, by_default: bool = False) -> Iterator[Path]:
    """If the block puts a release into the folder, it becomes this model's."""
    with explained(CHOOSING):
        before = _content(folder)
    try:
        yield folder
    finally:
        with explained(CHOOSING), FileLock(home() / "owners" / "all.lock"):
            if _content(folder) != before:
                _set_owner(folder, source, by_default=by_default)


def refuse_if_taken(folder: Path, source: str) -> None:
    """For a catalog's default folder. Its entry may change its source, but not displace a single run's."""
    with explained(CHOOSING):
        owner = _owner(folder) if _record(folder).with_suffix(".default").exists() else None
        if owner and read_manifest(folder) and not _belongs_to(source, folder):
            raise BadInput(
                f"{folder} holds the release of {owner}, which this entry would replace. "
                "Move that release away, or give the entry another `out`."
            )


def _identity(source: str) -> str:
    """The source, or for a Trainer's snapshot its output folder. Any other snapshot is a new model."""
    place = Path(source)
    if _is_live(source) and place.parent.name.startswith(OF_A_TRAINER):
        return str(place.parents[2])
    return source


def _is_live(source: str) -> bool:
    return Path(source).parent.parent.name == SNAPSHOTS


def _belongs_to(model: str, folder: Path) -> bool:
    owner, manifest = _owner(folder), read_manifest(folder)
    if owner == model:
        return True
    # The checkpoint has moved, or the record is lost. The weights then tell whose release it is.
    is_traceless = owner is None or (Path(owner).is_absolute() and not Path(owner).exists())
    return bool(manifest and is_traceless and not _is_live(model) and _was_made_from(model, manifest))


def _was_made_from(source: str, manifest: Manifest) -> bool:
    if not Path(source).is_absolute():
        return bool(manifest.source.revision) and manifest.source.name == source
    weights = weight_files(list_folder(Path(source)))
    return fingerprint(Path(source), weights) == manifest.fingerprints.get("weights")


def _owner(folder: Path) -> str | None:
    """The model that is working in the folder, or whose release lies there. None if that is not known."""
    record = _record(folder)
    if not record.is_file():
        return None
    seen = record.with_suffix(".content")
    was_replaced = seen.is_file() and seen.read_bytes() != _content(folder)
    if is_locked(record) or (folder.exists() and not was_replaced):
        return record.read_text(encoding="utf-8", errors="surrogateescape")
    return None


def _set_owner(folder: Path, source: str, *, by_default: bool) -> None:
    _record(folder).write_text(_identity(source), encoding="utf-8", errors="surrogateescape")
    _record(folder).with_suffix(".content").write_bytes(_content(folder))
    if by_default:
        _record(folder).with_suffix(".default").touch()
    else:
        _record(folder).with_suffix(".default").unlink(missing_ok=True)


def _content(folder: Path) -> bytes:
    """The fingerprint of the checkpoint whose release is in the folder."""
    manifest = read_manifest(folder)
    return manifest.source.fingerprint.encode() if manifest else b""


def _record(folder: Path) -> Path:
    return home() / "owners" / hash_value(folder)
