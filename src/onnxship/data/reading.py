"""What the readers of all formats share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from onnxship.core.errors import blaming_input
from onnxship.data.columns import Columns, Matcher
from onnxship.data.row import Row


class Reading:
    """One pass over the data: the columns it looks for, and what it has to report."""

    def __init__(
        self,
        columns: Columns | None = None,
        chosen: Mapping[str, str] | None = None,
        *,
        whole_rows: bool = False,
    ) -> None:
        """`whole_rows` is for a --preprocess function, which may read any column and requires none."""
        self.matcher = Matcher(columns or Columns(), chosen or {}, lenient=whole_rows)
        self.whole_rows = whole_rows
        self._notes: dict[str, None] = {}
        self._skipped: Counter[str] = Counter()

    @property
    def main_input(self) -> str:
        return self.matcher.columns.inputs[0]

    def wanted(self, header: Sequence[str], where: str) -> list[str]:
        """The columns to read, in a format that can skip the others."""
        found = self.matcher.match(header, where).values()
        return [column for column in header if self.whole_rows or column in found]

    def row(self, values: Mapping[str, Any], where: str, base: Path, header: Sequence[str] = ()) -> Row:
        """The row, with the values that the task reads also under the task's names."""
        header = header or tuple(values)
        found = self.matcher.match(header, where)
        names = self.matcher.columns.names
        others = {column: value for column, value in values.items() if column not in names}
        return Row(others | {name: values[column] for name, column in found.items()}, where, base, header)

    def note(self, sentence: str) -> None:
        self._notes[sentence] = None

    def skip(self, what: str, count: int = 1) -> None:
        """`what` completes "Skipped ...: 3"."""
        self._skipped[what] += count

    @property
    def notes(self) -> list[str]:
        """Notes are published with the release, so they name no file and quote no row."""
        skipped = [f"Skipped {what}: {count}." for what, count in self._skipped.items() if count]
        return [*self._notes, *self.matcher.notes, *skipped]


def refusing_damage(path: Path, *failures: type[Exception]) -> AbstractContextManager[None]:
    return blaming_input(f"{path} is cut off or damaged", "Save or download it again.", failures)
