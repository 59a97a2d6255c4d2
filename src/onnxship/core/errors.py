"""Every way a run can end badly, named for the user's situation.

A message gives the cause and then the fix. It is shown as it is, with no traceback.
"""

from __future__ import annotations

import errno
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxship.core.manifest import Verdict


RETRY_DELAYS = [1.0, 4.0, 16.0]
"""The seconds before each retry of a `TransientFault`, in Prefect's tasks and in plain commands."""


class OnnxshipError(Exception):
    """The base of all errors that onnxship raises. `exit_code` is what the command exits with."""

    exit_code = 1
    live = ""
    """Which release the run left in place, at its destination or else in its folder. It ends the message."""
    may_have_published = False
    """Whether the run had begun its upload, and was not refused there."""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.live}" if self.live else super().__str__()


class BadInput(OnnxshipError):
    """The checkpoint, the data or a setting cannot be used as given."""

    exit_code = 2


class ExportFailed(OnnxshipError):
    """The model could not be turned into a correct ONNX graph."""


class GateRefused(OnnxshipError):
    """A required file does not answer as the checkpoint does. `verdicts` has the figures.

    `remarks` is what the message says beyond the verdicts, for a page that words those itself.
    """

    def __init__(
        self, message: str, verdicts: tuple[Verdict, ...] = (), remarks: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message)
        self.verdicts, self.remarks = verdicts, remarks or tuple(message.splitlines())


class OutsideFault(OnnxshipError):
    """Something other than the model and the settings failed: a time limit, the disk, a server."""

    exit_code = 3


class TransientFault(OutsideFault):
    """An outside fault that another try may not meet: the network, or a crashed process."""


def first_line(error: BaseException) -> str:
    """A library's error cut down to what fits in one of our messages."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, and then each one that it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The fix for a misspelt name: the nearest valid one, or else all of them."""
    valid = sorted(choices)
    nearest = get_close_matches(word, valid, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(valid)}."


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn whatever a library raises into one of our errors. The traceback goes to the log."""
    try:
        yield
    except OnnxshipError:
        raise
    except Exception as error:
        logging.getLogger("onnxship").info("%s failed", doing, exc_info=True)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OutsideFault(
                f"The disk filled up during {doing}. Free some space, or point ONNXSHIP_HOME or --out "
                "at a larger disk."
            ) from None
        if isinstance(error, PermissionError):
            raise BadInput(
                f"No permission to use {error.filename}. Change its permissions, or use another path."
            ) from None
        if isinstance(error, MemoryError):
            raise OutsideFault(f"Memory ran out during {doing}. Use a larger machine.") from None
        raise ExportFailed(f"{doing} failed with {type(error).__name__}: {first_line(error)}.") from None


@contextmanager
def blaming_input(
    problem: str, fix: str, failures: tuple[type[Exception], ...] = (Exception,)
) -> Iterator[None]:
    """Turn a library's failure over the user's file into `BadInput`, with its words in brackets.

    A lack of permission or of memory is not the file's fault, and is left to `explained`.
    """
    try:
        yield
    except (OnnxshipError, PermissionError, MemoryError):
        raise
    except failures as error:
        raise BadInput(f"{problem} ({first_line(error)}). {fix}") from None


@dataclass
class Tolerated:
    error: Exception | None = None

    @property
    def cause(self) -> str:
        return first_line(self.error) if self.error else ""


@contextmanager
def tolerated(doing: str, *, but: tuple[type[Exception], ...] = ()) -> Iterator[Tolerated]:
    """Log and keep what a library raises over one graph, so that the others can still be tried.

    Our own errors, the disk's and the memory's would meet those too, and pass through.
    """
    outcome = Tolerated()
    passing: tuple[type[Exception], ...] = (OSError, MemoryError, OnnxshipError, *but)
    try:
        yield outcome
    except passing:
        raise
    except Exception as error:
        logging.getLogger("onnxship").info("%s failed", doing, exc_info=True)
        outcome.error = error
