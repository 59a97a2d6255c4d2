"""Every way a run can end badly, named for the user's situation.

A message gives the cause and then the fix. It is shown as it is, with no traceback.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxship.manifest import Verdict


class OnnxshipError(Exception):
    """The base of all errors that onnxship raises. `exit_code` is what the command exits with."""

    exit_code = 1


class BadInput(OnnxshipError):
    """The checkpoint, the data or a setting cannot be used as given."""

    exit_code = 2


class ExportFailed(OnnxshipError):
    """The model could not be turned into a correct ONNX graph."""


class GateRefused(OnnxshipError):
    """A required file does not answer as the checkpoint does. `verdicts` has the figures."""

    def __init__(self, message: str, verdicts: tuple[Verdict, ...] = ()) -> None:
        super().__init__(message)
        self.verdicts = verdicts


class OutsideFault(OnnxshipError):
    """Something other than the model and the settings failed: a time limit, the disk, a server."""

    exit_code = 3


class TransientFault(OutsideFault):
    """An outside fault that another try may not meet: the network, or a crashed process."""


def first_line(error: BaseException) -> str:
    """A library's error cut down to what fits in one of our messages."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[0][:300].rstrip(".") if lines else type(error).__name__
