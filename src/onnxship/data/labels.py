"""Matching the data's labels to the model's classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

from onnxship.core.errors import BadInput

IGNORED = -100
"""What transformers' training code puts where there is no label."""
MOST_NAMES_KEPT = 100


@dataclass(frozen=True, eq=False)
class Classes:
    """The classes that a data set declares, in its own order."""

    names: Sequence[str]
    doubt: str | None = None
    """Why these may be no classes at all. It is the refusal if the model has none of them."""


class Declared(int):
    """A label that is one of the data set's own classes. The integer is the class's index among them."""

    among: Classes

    @classmethod
    def of(cls, index: int, among: Classes) -> Self:
        label = cls(index)
        label.among = among
        return label


class LabelMatcher:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.unknown: Counter[str] = Counter()
        self.notes: set[str] = set()
        self._declared: dict[Classes, list[int | None]] = {}
        self._numbers: set[int] = set()

    def class_id(self, label: object) -> int | None:
        """The class that a label names. Unknown labels are counted, not scored."""
        if label is None or label in (IGNORED, str(IGNORED)):
            return None
        if isinstance(label, Declared):
            text, index = label.among.names[label], self._ids_of(label.among)[label]
        else:
            text = str(label).strip()
            index = self.find(text)
        if index is None:
            count_unknown(self.unknown, text)
        return index

    def find(self, text: str) -> int | None:
        """The class id for a text: by exact name, else by name in another spelling, else as an id."""
        if (index := self._by_name.get(text)) is None:
            index = self._by_name.get(_plain(text))
        if self._numbers_are_names:
            self.notes.add("The model's classes are named by numbers, so labels were read as names, not ids.")
            return self._by_name.get(str(whole_number(text))) if index is None else index
        if index is None and (whole := whole_number(text)) is not None and 0 <= whole <= len(self.names):
            self._numbers.add(whole)
            return whole if whole < len(self.names) else None
        return index

    def check_numbering(self, data: object) -> None:
        """Call this after the last label. Ids that count from 1 would each be read as the next class."""
        count = len(self.names)
        if count in self._numbers and 0 not in self._numbers:
            raise BadInput(
                f"The labels in {data} run from {min(self._numbers)} to {count}, and the model's class ids "
                f"from 0 to {count - 1}. If yours count from 1, subtract 1. Or write the classes' names: "
                f"{', '.join(self.names[:10])}."
            )

    def _ids_of(self, classes: Classes) -> list[int | None]:
        if classes not in self._declared:
            ids = [self.find(name) for name in classes.names]
            if classes.doubt and all(index is None for index in ids):
                raise BadInput(classes.doubt)
            if len(ids) == len(self.names) and all(index is None for index in ids):
                self.notes.add("The data's class names are not the model's, and were matched in order.")
                ids = list(range(len(ids)))
            self._declared[classes] = ids
        return self._declared[classes]

    @cached_property
    def _by_name(self) -> dict[str, int]:
        numbered = list(enumerate(self.names))
        return {_plain(name): index for index, name in numbered} | {name: index for index, name in numbered}

    @cached_property
    def _numbers_are_names(self) -> bool:
        """True for classes such as stars from 1 to 5. CSV cannot tell 1 from "1", so no format does."""
        numbers = all(re.fullmatch(r"-?\d+", name) for name in self.names)
        return numbers and list(self.names) != [str(index) for index in range(len(self.names))]


def count_unknown(unknown: Counter[str], label: str) -> None:
    """Few names are kept, because a column of free text read as labels would fill the memory."""
    unknown[label[:30] if len(unknown) < MOST_NAMES_KEPT else ""] += 1


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).casefold()


@lru_cache(maxsize=4096)
def whole_number(text: str) -> int | None:
    """The integer in 1, 1.0, 1E+00 or TRUE."""
    if text.casefold() in ("false", "true"):
        return int(text.casefold() == "true")
    with suppress(ValueError):
        if "_" not in text and (number := float(re.sub(r",0{1,2}$", "", text))).is_integer():
            return int(number)
    return None
