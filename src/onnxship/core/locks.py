"""Locks that many processes can share, or one can have alone."""

import fcntl

from onnxship.core import progress


def acquire(descriptor: int, *, alone: bool, waiting: str) -> None:
    """Lock the open file until it is closed. `waiting` is reported if that cannot be done at once."""
    mode = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        progress.report(waiting)
        fcntl.flock(descriptor, mode)
