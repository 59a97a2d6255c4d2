"""Excel workbooks. A sheet is read as the CSV file that Excel would save it as."""

import csv
import io
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import openpyxl

from onnxship.core.errors import BadInput, first_line
from onnxship.data import limits
from onnxship.data.formats.tables import find_header, read_table
from onnxship.data.formats.text_file import TextFile
from onnxship.data.reading import Reading
from onnxship.data.row import Row


def read_workbook(path: Path, reading: Reading) -> Iterator[Row]:
    """The one visible sheet that has the task's columns."""
    try:
        sheets = dict(_sheets(path))
    except (PermissionError, BadInput):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise BadInput(
            f"{path} is not a whole Excel workbook ({first_line(error)}). Save it again, or as CSV UTF-8."
        ) from None
    fitting = [title for title, sheet in sheets.items() if find_header(sheet, reading)]
    if len(fitting) > 1:
        raise BadInput(
            f"The sheets '{fitting[0]}' and '{fitting[1]}' of {path} both hold rows. "
            "Save the one to verify on in a file of its own."
        )
    for title in fitting or list(sheets)[:1]:
        yield from read_table(sheets[title], reading)


def _sheets(path: Path) -> Iterator[tuple[str, TextFile]]:
    with path.open("rb") as file:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > limits.WORKBOOK_BYTES:
            raise _too_large(path)
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # Some programs write wrong ones.
            writer, widest = csv.writer(text := io.StringIO()), 0
            for cells in sheet.iter_rows(values_only=True):
                widest = max(widest, len(cells))  # A row ends with its last filled cell.
                writer.writerow([*cells, *[None] * (widest - len(cells))])
                if text.tell() > limits.WORKBOOK_BYTES:  # Any number of cells can share one long text.
                    raise _too_large(path)
            yield sheet.title, TextFile(path, "utf-8", ".csv", partial(io.BytesIO, text.getvalue().encode()))


def _too_large(path: Path) -> BadInput:
    return BadInput(
        f"{path} unpacks to more than the {limits.WORKBOOK_BYTES >> 20} MiB that a workbook may have. "
        "Save the sheet as CSV UTF-8."
    )
