"""NumPy archives: each array is a column, and its first axis runs over the rows.

`numpy.load` reads an archive's array into memory whole, even with `mmap_mode`, so the rows are streamed here.
"""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from onnxship.core.errors import BadInput
from onnxship.data import limits
from onnxship.data.reading import Reading, refusing_damage
from onnxship.data.row import Row

CHUNK_BYTES = 1 << 20
LARGEST_READ = 1 << 30
FAILURES = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, RuntimeError)


def read_npz(path: Path, reading: Reading) -> Iterator[Row]:
    with refusing_damage(path, *FAILURES), zipfile.ZipFile(path) as archive, ExitStack() as members:
        header = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        columns = {
            array: _column(members.enter_context(archive.open(f"{array}.npy")), f"'{array}' in {path}")
            for array in reading.wanted(header, str(path))
        }
        roles = {array: name for name, array in reading.bound.items()}
        if not reading.whole_rows and reading.bound.keys().isdisjoint(reading.inputs):
            name = reading.main_input
            raise BadInput(
                f"{path} has no array '{name}', only: {', '.join(header) or 'none'}. Save the samples as "
                f"they are before the tokenizer or processor, pass --columns {name}=ARRAY, or use "
                "--preprocess."
            )
        counts = {name: count for name, (count, _) in columns.items() if count is not None}
        if len(set(counts.values())) > 1:
            lengths = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise BadInput(f"The arrays of {path} differ in length: {lengths}. Give each one entry a sample.")
        for number in range(1, max(counts.values(), default=1) + 1):
            values = {array: _plain(next(rest), roles.get(array)) for array, (_, rest) in columns.items()}
            yield reading.row(values, f"Row {number} of {path}", path.parent, header)


def _column(file: IO[bytes], where: str) -> tuple[int | None, Iterator[Any]]:
    """The number of entries, or None for a scalar that every row shares, and the entries."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    if dtype.hasobject:
        raise BadInput(
            f"{where} holds pickled objects, which are not safe to read. Save texts with dtype=str, "
            "and clips or pictures of different sizes as files."
        )
    row_bytes = dtype.itemsize * math.prod(shape[1:])
    whole = not shape or (by_column and len(shape) > 1)
    if row_bytes * (math.prod(shape[:1]) if whole else 1) > LARGEST_READ:
        raise BadInput(f"{where} cannot be read in parts of under 1 GiB. Save smaller rows, in C order.")
    if dtype.itemsize > 4 * limits.ROW_LENGTH:
        raise limits.too_long(where)
    if whole:
        array = np.frombuffer(file.read(dtype.itemsize * math.prod(shape)), dtype).reshape(shape, order="F")
        return (len(array), iter(array)) if shape else (None, repeat(array[()]))

    def entries() -> Iterator[Any]:
        step = max(CHUNK_BYTES // max(row_bytes, 1), 1)
        for start in range(0, shape[0], step):
            rows = min(step, shape[0] - start)
            yield from np.frombuffer(file.read(rows * row_bytes), dtype).reshape(rows, *shape[1:])

    return shape[0], entries()


def _plain(entry: Any, name: str | None) -> Any:
    """The entry in Python's own types. Audio samples and pixels stay arrays."""
    if name in ("audio", "image") and entry.ndim:
        return entry
    if entry.dtype.kind == "S":
        entry = np.char.decode(entry, "utf-8")
    return entry.item() if entry.size == 1 and name in ("label", "score") else entry.tolist()
