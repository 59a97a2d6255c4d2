"""Choosing a file's reader from its suffix and its first bytes."""

from collections.abc import Iterator
from pathlib import Path

from onnxship.core.errors import BadInput
from onnxship.data import limits
from onnxship.data.formats.json_files import read_json_rows
from onnxship.data.formats.lines import read_lines
from onnxship.data.formats.npz import read_npz
from onnxship.data.formats.tables import read_table
from onnxship.data.formats.text_file import TextFile
from onnxship.data.reading import Reading
from onnxship.data.row import Row

TEXT_READERS = {
    ".jsonl": read_json_rows,
    ".ndjson": read_json_rows,
    ".json": read_json_rows,
    ".csv": read_table,
    ".tsv": read_table,
    ".txt": read_lines,
}
SUFFIXES = (*TEXT_READERS, ".parquet", ".arrow", ".npz")
NOT_READ = {
    b"PK\x03\x04": "is an Excel workbook or a zip archive. Save the sheet as CSV UTF-8, or unpack it",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook. Save the sheet as CSV UTF-8",
    b"\x1f\x8b": "is compressed. Unpack it",
    b"\x28\xb5\x2f\xfd": "is compressed. Unpack it",
    b"version https://git-lfs": "is a Git LFS pointer. Run git lfs pull",
}


def read_file(path: Path, reading: Reading) -> Iterator[Row]:
    limits.check_size(path)
    with path.open("rb") as file:
        start = file.read(64)
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path, reading)
    if problem := next((problem for mark, problem in NOT_READ.items() if start.startswith(mark)), None):
        raise BadInput(f"{path} {problem}.")
    if suffix in (".parquet", ".pq", ".arrow"):
        from onnxship.data.formats.arrow import read_arrow, read_parquet

        return (read_arrow if suffix == ".arrow" else read_parquet)(path, reading)
    if start.translate(None, b"\0\xef\xbb\xbf\xff\xfe \t\r\n").startswith((b'{"', b'[{"')):
        return read_json_rows(TextFile.of(path, reading), reading)
    if suffix not in TEXT_READERS:
        raise BadInput(
            f"The name of {path} does not tell its format. Give --data a folder, or a file that ends in "
            f"one of {', '.join(SUFFIXES)}."
        )
    return TEXT_READERS[suffix](TextFile.of(path, reading), reading)
