"""Locks that many processes can share, or one can have alone."""

import fcntl
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from onnxship.core import progress

SECONDS_BETWEEN_TRIES = 0.05


def acquire(
    descriptor: int, *, alone: bool, waiting: str, until: float, meanwhile: Callable[[], None] = lambda: None
) -> bool:
    """Lock the open file until it is closed. False if `time.monotonic()` reaches `until` first.

    If there is a wait, `waiting` is reported. What `meanwhile` raises ends it.
    """
    for tries in count():
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= until:
                break
            if not tries:
                progress.report(waiting)
            meanwhile()
            time.sleep(SECONDS_BETWEEN_TRIES)
    return False


def is_locked(path: Path) -> bool:
    """Whether a living process holds a lock on the file."""
    try:
        with suppress(FileNotFoundError), path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
