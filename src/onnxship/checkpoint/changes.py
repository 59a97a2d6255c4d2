"""Noticing that the user's files were overwritten after they were pinned, as by a training that goes on."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import BadInput
from onnxship.core.hashing import fingerprint, hash_file


def check_unchanged(checkpoint: Checkpoint) -> None:
    """A result of other content must not be stored under this checkpoint's key."""
    if changed := _what_changed(checkpoint):
        raise BadInput(f"{changed} changed during the run. Run again once it is written.") from None


@contextmanager
def blaming_changes(checkpoint: Checkpoint) -> Iterator[None]:
    """If the block fails and the files have changed, that is the cause to report, and not the model."""
    try:
        yield
    except Exception:
        check_unchanged(checkpoint)
        raise


def _what_changed(checkpoint: Checkpoint) -> str | None:
    for path, pinned in checkpoint.watched.items():
        if not path.is_file() or hash_file(path) != pinned:
            return str(path)
    names = [*checkpoint.companions, *checkpoint.weights]
    with suppress(FileNotFoundError):
        if not names or fingerprint(checkpoint.folder, names) == checkpoint.source.fingerprint:
            return None
    return f"The checkpoint {checkpoint.files.source}"
