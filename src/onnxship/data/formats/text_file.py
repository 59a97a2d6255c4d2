"""A text file, streamed in the encoding that chardet finds for it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import IO, TextIO

import chardet

from onnxship.core.errors import BadInput
from onnxship.data import limits
from onnxship.data.reading import Reading

WINDOWS_PAGES = [*(f"cp{page}" for page in (874, 932, 949, 950, *range(1250, 1258))), "gb18030"]
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", *WINDOWS_PAGES]
# A few words fit several code pages about equally well, and this one is by far the most common.
HEAD_START = {"cp1252": 0.02}
SAMPLE_BYTES = 1 << 16
FEWEST_TELLING_BYTES = 8


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    suffix: str
    """That of its format, in lower case and without .gz."""
    open_bytes: Callable[[], IO[bytes]]

    @classmethod
    def of(cls, path: Path, suffix: str, open_bytes: Callable[[], IO[bytes]], reading: Reading) -> TextFile:
        with open_bytes() as file:
            sample = _sample(file)
        guesses = chardet.detect_all(
            sample, ignore_threshold=True, include_encodings=ENCODINGS, compat_names=False
        )
        best = max(
            guesses, key=lambda guess: guess["confidence"] + HEAD_START.get(guess["encoding"] or "", 0)
        )
        # chardet names no encoding for a text with control characters.
        if best["encoding"] is None and sample.count(0) > 2 + len(sample) / 100:
            raise BadInput(f"{path} is not a text file. Check its name, or save it again as UTF-8.")
        encoding = best["encoding"] or "utf-8"
        if not (encoding.startswith("utf") or sample.isascii()):
            _refuse_damaged_utf8(cls(path, encoding, suffix, open_bytes), sample)
            reading.note(f"The data is not UTF-8, and was read as {encoding}.")
        return cls(path, encoding, suffix, open_bytes)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with TextIOWrapper(self.open_bytes(), self.encoding) as file:
                yield file
        except UnicodeError:
            raise BadInput(
                f"{self.path} is not a text file, is cut off, or changes its encoding from {self.encoding}. "
                'Check its name, or save it again as UTF-8, which Excel calls "CSV UTF-8".'
            ) from None

    def lines(self) -> Iterator[str]:
        """The lines with their ends, and without the byte-order marks of files that were joined."""
        with self.open() as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.ROW_LENGTH + 1), ""), start=1):
                if len(line) > limits.ROW_LENGTH:
                    raise limits.too_long(self.line(number))
                yield line.lstrip("\ufeff")

    def line(self, number: int) -> str:
        return f"Line {number} of {self.path}"


def _sample(file: IO[bytes]) -> bytes:
    """The first bytes that go beyond ASCII, however far in, since only those tell encodings apart."""
    first = file.read(SAMPLE_BYTES)
    rest = islice(iter(lambda: file.read(SAMPLE_BYTES), b""), limits.FILE_BYTES // SAMPLE_BYTES)
    sample = next(
        (block + file.read(SAMPLE_BYTES) for block in chain([first], rest) if not block.isascii()), first
    )
    # English lines would outvote a few in another language. UTF-16, which has NULs, cannot be cut into lines.
    if 0 in sample or sum(byte > 127 for byte in sample) < FEWEST_TELLING_BYTES:
        return sample
    return b"".join(line for line in sample.splitlines(keepends=True) if not line.isascii())


def _refuse_damaged_utf8(file: TextFile, sample: bytes) -> None:
    """One bad line must not have all the others read in a code page, which would garble them."""
    lines = [line.decode(errors="replace") for line in sample.splitlines()]
    whole = sum(len(re.findall(r"[^\0-\x7f\ufffd]", line)) > 2 * line.count("\ufffd") for line in lines)
    if whole > sum("\ufffd" in line for line in lines) / 5:
        with TextIOWrapper(file.open_bytes(), "utf-8", errors="replace") as text:
            number = next((n for n, line in enumerate(text, start=1) if "\ufffd" in line), 1)
        raise BadInput(
            f"{file.line(number)} is not UTF-8, though other text in the file is. "
            "Correct that line, or save the whole file as UTF-8."
        )
