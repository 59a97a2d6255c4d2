"""A text file in UTF-8, UTF-16 or UTF-32, which its first bytes tell apart.

Windows code pages are refused. Nothing in a file names one, and detectors read "naïve" as "naďve".
"""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TextIO

from onnxship.core.errors import BadInput
from onnxship.data import limits
from onnxship.data.reading import refusing_damage

GZIP = b"\x1f\x8b"
FIX = 'Save the data as UTF-8, which Excel calls "CSV UTF-8".'


@dataclass(frozen=True)
class TextFile:
    path: Path
    suffix: str
    """That of its format, in lower case and without .gz."""

    @contextmanager
    def open(self, errors: str = "strict") -> Iterator[TextIO]:
        try:
            with unpacked(self.path) as file:
                encoding = json.detect_encoding(file.peek(4))
                with TextIOWrapper(file, encoding, errors) as text:
                    yield text
        except UnicodeError:
            with self.open(errors="replace") as text:
                number = next((number for number, line in enumerate(text, start=1) if "\ufffd" in line), 1)
            raise BadInput(
                f"{self.line(number)} is not UTF-8 text. The file is in a Windows code page, is cut off, or "
                f"is not a text file. {FIX}"
            ) from None

    def lines(self) -> Iterator[str]:
        """The lines with their ends, and without the byte-order marks of files that were joined."""
        with self.open() as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.ROW_LENGTH + 1), ""), start=1):
                if "\0" in line:
                    raise BadInput(
                        f"{self.line(number)} has a NUL character. Remove it, unless this is not a text file "
                        f"or is UTF-16 without a byte order mark. {FIX}"
                    )
                if len(line) > limits.ROW_LENGTH:
                    raise limits.too_long(self.line(number))
                yield line.lstrip("\ufeff")

    def line(self, number: int) -> str:
        return f"Line {number} of {self.path}"


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """The file's bytes, whether or not gzip has packed them."""
    with path.open("rb") as file, refusing_damage(path, gzip.BadGzipFile, EOFError, zlib.error):
        yield gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP) else file
