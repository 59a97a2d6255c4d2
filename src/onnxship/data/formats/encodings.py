"""Text files, in the encodings that editors and spreadsheets write."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from onnxship.core.errors import BadInput
from onnxship.data import limits
from onnxship.data.formats.code_pages import code_page
from onnxship.data.reading import Reading

MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @classmethod
    def of(cls, path: Path, reading: Reading) -> TextFile:
        encoding = _unicode_encoding(path)
        if encoding is None:
            encoding = _windows_encoding(path)
            reading.note(f"The data is not UTF-8, and was read as {encoding}.")
        return cls(path, encoding)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self.encoding) as file:
                yield file
        except UnicodeError:
            raise BadInput(
                f"{self.path} starts as {self.encoding} text, and then is cut off or changes its encoding. "
                "Save it again as UTF-8."
            ) from None

    def lines(self) -> Iterator[str]:
        """With their ends, and without the byte-order marks of files that were joined."""
        with self.open() as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.ROW_LENGTH + 1), ""), start=1):
                if len(line) > limits.ROW_LENGTH:
                    raise limits.too_long(self.line(number))
                yield line.lstrip("\ufeff")

    def line(self, number: int) -> str:
        return f"Line {number} of {self.path}"


def _unicode_encoding(path: Path) -> str | None:
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        chunk = file.read(SAMPLE_BYTES)
        if marked := next((encoding for mark, encoding in MARKS if chunk.startswith(mark)), None):
            return marked
        even, odd = chunk[::2].count(0), chunk[1::2].count(0)
        if max(even, odd) > len(chunk) / 8 > 4 * min(even, odd):
            return "utf-16-be" if even > odd else "utf-16-le"
        if even + odd > 2 + len(chunk) / 100:
            raise BadInput(f"{path} is not a text file. Check that its name ends as its format does.")
        try:
            while chunk:
                decoder.decode(chunk)
                chunk = file.read(SAMPLE_BYTES)
            decoder.decode(b"", final=True)
        except UnicodeError:
            return None
    return "utf-8"


def _windows_encoding(path: Path) -> str:
    if page := code_page(_telling_lines(path)):
        return page
    raise BadInput(
        f"{path} is not UTF-8, and its text does not show which encoding it has. "
        'Save it as UTF-8, which Excel calls "CSV UTF-8".'
    )


def _telling_lines(path: Path) -> bytes:
    """Lines beyond ASCII. If many of them are UTF-8, so is the file, and it is damaged."""
    sample, whole, first_broken = bytearray(), 0, 0
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.ROW_LENGTH), b""), start=1):
            if line.isascii():
                continue
            readable = line.decode(errors="replace")
            whole += len(re.findall(r"[^\0-\x7f\ufffd]", readable)) > 2 * readable.count("\ufffd")
            if "\ufffd" in readable:
                first_broken = first_broken or number
                sample += line[: line.find(b" ", SAMPLE_BYTES) + 1 or None]
            if len(sample) > SAMPLE_BYTES:
                break
    if whole > sample.count(b"\n") / 5:
        raise BadInput(
            f"Line {first_broken} of {path} is not UTF-8, though other text in the file is. "
            "Correct that line, or save the whole file as UTF-8."
        )
    return bytes(sample)
