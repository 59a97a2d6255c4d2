"""Choosing a file's reader from its suffix and its first bytes."""

from collections.abc import Iterator
from pathlib import Path

from onnxship.core.errors import BadInput
from onnxship.data import limits
from onnxship.data.formats.coco import read_coco
from onnxship.data.formats.csv_files import read_csv, read_lines
from onnxship.data.formats.json_files import read_json_rows
from onnxship.data.formats.npz import read_npz
from onnxship.data.formats.text_file import GZIP, TextFile, unpacked
from onnxship.data.reading import Reading
from onnxship.data.row import Row

TEXT_READERS = {
    ".jsonl": read_json_rows,
    ".ndjson": read_json_rows,
    ".json": read_json_rows,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".txt": read_lines,
}
SUFFIXES = (*TEXT_READERS, ".gz", ".xlsx", ".parquet", ".arrow", ".npz")
NOT_READ = {
    b"PK\x03\x04": "is a zip archive, or a workbook that does not end in .xlsx. Unpack or rename it",
    b"\xd0\xcf\x11\xe0": "is an old or encrypted Excel workbook. Save the sheet as .xlsx or CSV UTF-8",
    b"\x28\xb5\x2f\xfd": "is compressed, and not with gzip. Unpack it",
    b"version https://git-lfs": "is a Git LFS pointer. Run git lfs pull",
}


def read_file(path: Path, reading: Reading) -> Iterator[Row]:
    if (size := path.stat().st_size) > limits.FILE_BYTES:
        raise BadInput(
            f"{path} has {size / 2**30:.1f} GiB, and a data file may have {limits.FILE_BYTES >> 30} GiB. "
            "Save a few thousand of its rows in a file of their own."
        )
    with path.open("rb") as file:
        start = file.read(64)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not start:
        raise BadInput(f"{path} is empty, and so has no rows. Save it again, or leave out --data.")
    if start.startswith(GZIP) and suffix in (".parquet", ".pq", ".arrow", ".npz", ".xlsx", ".tar", ".tgz"):
        raise BadInput(f"{path} is compressed, and only text formats are read that way. Unpack it.")
    if suffix == ".npz":
        return read_npz(path, reading)
    if suffix in (".xlsx", ".xlsm") and start.startswith(b"PK"):
        from onnxship.data.formats.workbooks import read_workbook

        return read_workbook(path, reading)
    if problem := next((problem for mark, problem in NOT_READ.items() if start.startswith(mark)), None):
        raise BadInput(f"{path} {problem}.")
    if suffix in (".parquet", ".pq", ".arrow"):
        from onnxship.data.formats.arrow import read_arrow, read_parquet

        return (read_arrow if suffix == ".arrow" else read_parquet)(path, reading)
    return _read_text(path, suffix, reading)


def _read_text(path: Path, suffix: str, reading: Reading) -> Iterator[Row]:
    with unpacked(path) as file:
        is_json = file.read(64).translate(None, b"\0\xef\xbb\xbf\xff\xfe \t\r\n").startswith((b'{"', b'[{"'))
    if not is_json and suffix not in TEXT_READERS:
        raise BadInput(
            f"The name of {path} does not tell its format. Give --data a folder, or a file that ends in "
            f"one of {', '.join(SUFFIXES)}."
        )
    text = TextFile(path, suffix)
    if suffix == ".json" and reading.main_input == "image" and (pictures := read_coco(text, reading)):
        return pictures
    return (read_json_rows if is_json else TEXT_READERS[suffix])(text, reading)
