"""The delays between retries of a transient fault, which Prefect's tasks and plain commands share."""

import time
from collections.abc import Callable
from typing import TypeVar

from onnxship.core import progress
from onnxship.core.errors import TransientFault

T = TypeVar("T")

RETRY_DELAYS = [1.0, 4.0, 16.0]


def retrying(work: Callable[..., T], *args: object) -> T:
    """Retries for commands that must work without a Prefect server, which Prefect's own retries need."""
    for delay in RETRY_DELAYS:
        try:
            return work(*args)
        except TransientFault as fault:
            progress.report(f"trying again in {delay:g} s. {fault}")
            time.sleep(delay)
    return work(*args)
