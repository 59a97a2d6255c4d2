"""Drawing rows from data of any size, the same ones whatever its order and its place."""

import posixpath
from collections import Counter
from pathlib import Path
from typing import Any

import xxhash
from pydantic_core import to_json

from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.readers.text import Text


class Draw:
    """Keeps the inputs with the lowest hashes: a fair draw without duplicates, in flat memory."""

    def __init__(self, most: int, seed: int, data: Path) -> None:
        self.most, self.seed = most, seed
        self.root = data if data.is_dir() else data.parent
        self.offered = 0
        self._kept: dict[int, Sample[Any]] = {}
        self._copies: Counter[int] = Counter()
        self._highest = float("inf")

    def offer(self, sample: Sample[Any]) -> None:
        self.offered += 1
        if (key := self._key(sample.input)) <= self._highest:
            self._kept[key] = preferred(self._kept.get(key, sample), sample)
            self._copies[key] += 1
            if len(self._kept) > 2 * self.most:
                keys = sorted(self._kept)
                self._highest = keys[self.most - 1]
                for dropped in keys[self.most :]:
                    del self._kept[dropped], self._copies[dropped]

    def result(self) -> list[tuple[Sample[Any], int]]:
        """Each sample, and how often the data has it."""
        return [(self._kept[key], self._copies[key]) for key in sorted(self._kept)[: self.most]]

    def _key(self, given: object) -> int:
        """Files are drawn by name, so that only the chosen ones are read."""
        if isinstance(given, Path):
            name = (given.relative_to(self.root) if given.is_relative_to(self.root) else given).as_posix()
            given = posixpath.normpath(name).encode(errors="backslashreplace")
        if not isinstance(given, bytes):
            # Any other input may name files too, and the draw must not depend on where the data lies.
            root = b"" if isinstance(given, Text) else f"{self.root.absolute()}/".encode()
            written = to_json(given, bytes_mode="base64", fallback=lambda array: array.tobytes())
            given = written.replace(root, b"")
        return xxhash.xxh3_128_intdigest(given, self.seed)


def preferred(first: Sample[Any], second: Sample[Any]) -> Sample[Any]:
    """Of two rows with one input, the labelled one, and the same one whichever came first."""
    return min(first, second, key=lambda sample: (sample.label is None, repr(sample.label)))
