"""What the wrapping is given, and what it hands on."""

from onnxship.core.errors import BadInput
from onnxship.core.manifest import RawInputFile
from onnxship.core.store import Entry
from onnxship.pipelines.base.reader import TaskSettings


class FrontSettings(TaskSettings):
    opset: int


class Wrapped(Entry):
    """The entry's folder is laid out as the release, and holds the one file."""

    record: RawInputFile
    files: dict[str, str]
    """The checksums of the bytes that were verified."""


def cannot(doing: str) -> BadInput:
    """For a task, a processor or a target that no raw-input file can serve."""
    return BadInput(f"--raw-input cannot {doing}. Leave that option out.")
