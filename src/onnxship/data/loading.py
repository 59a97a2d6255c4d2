"""Reading the user's data, one row at a time, whatever its format."""

from collections.abc import Iterator
from pathlib import Path

from onnxship.core.errors import BadInput
from onnxship.core.paths import similar_path
from onnxship.data.formats.files import read_file
from onnxship.data.formats.folders import read_folder
from onnxship.data.reading import Reading
from onnxship.data.row import Row


def read_rows(path: Path, reading: Reading | None = None) -> Iterator[Row]:
    """Without a `reading`, the rows are taken to be texts."""
    reading = reading or Reading()
    if path.is_dir():
        yield from read_folder(path, reading)
    elif path.is_file():
        yield from read_file(path, reading)
    elif path.exists():
        raise BadInput(f"{path} is a pipe or a device, and the data is read more than once. Save it first.")
    else:
        similar = similar_path(path)
        fix = f"Did you mean {similar}?" if similar else "Check the path given as --data."
        raise BadInput(f"The data file {path} does not exist. {fix}")
    reading.matcher.check_chosen(path)
