"""One pass over the data, which finds the task's columns under whatever names the data has for them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput, blaming_input, did_you_mean
from onnxship.data.row import Row

_FILE = "path file file_name filename file_path filepath x"
OTHER_NAMES = {
    name: others.split()
    for name, others in {
        "text": "texts sentence sentences sentence1 text1 text_a premise question question1 query review "
        "content comment tweet message document utterance transcript transcription",
        "text_pair": "sentence2 text2 text_b hypothesis question2 passage",
        "label": "labels class target category intent sentiment y",
        "score": "scores similarity similarity_score relevance label",
        "tokens": "words",
        "tags": "ner_tags labels label",
        "question": "query",
        "context": "passage paragraph",
        "choices": "options endings candidates",
        "answers": "answer answer_text",
        "audio": f"audio_path audio_file audio_filepath wav wav_filename {_FILE}",
        "candidate_labels": "candidates choices",
        "boxes": "bboxes bbox",
        "past_values": "values series target",
        "objects": "annotations",
        "sampling_rate": "sample_rate sr",
        "image": f"images img image_path image_file {_FILE}",
    }.items()
}


class Reading:
    """Binds a task's names to one data set's columns, for all later rows too, and keeps what to report."""

    def __init__(
        self,
        inputs: Sequence[str] = ("text",),
        truths: Sequence[str] = (),
        chosen: Mapping[str, str] | None = None,
        *,
        whole_rows: bool = False,
    ) -> None:
        """`chosen` is --columns. `whole_rows` is for --preprocess, which reads any column and needs none."""
        self.inputs, self.truths, self.names = inputs, truths, (*inputs, *truths)
        self.main_input = inputs[0]
        """In data without columns, each file or line fills this one."""
        self.chosen, self.whole_rows = chosen or {}, whole_rows
        if wrong := next((name for name in self.chosen if name not in self.names), None):
            raise BadInput(
                f"--columns {wrong}={self.chosen[wrong]}: this task reads no '{wrong}'. Put its name first "
                f"and your column second. {did_you_mean(wrong, self.names)}"
            )
        self.bound: dict[str, str] = {}
        self._seen: dict[str, None] = {}
        self._last: tuple[Sequence[str], dict[str, str]] = ((), {})
        self._notes: dict[str, None] = {}
        self._skipped: Counter[str] = Counter()

    def row(self, values: Mapping[str, Any], where: str, base: Path, header: Sequence[str] = ()) -> Row:
        """The row, with the values that the task reads also under the task's names."""
        header = header or tuple(values)
        read = {name: values[column] for name, column in self.match(header, where).items()}
        others = {column: value for column, value in values.items() if column not in self.names}
        return Row(others | read, where, base, header)

    def wanted(self, header: Sequence[str], where: str) -> list[str]:
        """The columns to read, in a format that can skip the others."""
        found = self.match(header, where).values()
        return [column for column in header if self.whole_rows or column in found]

    def match(self, header: Sequence[str], where: str) -> dict[str, str]:
        """`{name: column}` for the names that this header has."""
        if header != self._last[0]:
            found = {}
            for name, fitting in self.candidates(header).items():
                if len(fitting) == 1:
                    found[name] = fitting[0]
                elif not self.whole_rows:
                    raise BadInput(
                        f"{where} has the columns '{fitting[0]}' and '{fitting[1]}', and either could be the "
                        f"{name}. Rename one, or choose with --columns {name}=COLUMN."
                    )
            self.bound = found | self.bound
            if len(self._seen) < 100:
                self._seen |= dict.fromkeys(header)
            self._last = (header, found)
        return self._last[1]

    def candidates(self, header: Sequence[str]) -> dict[str, list[str]]:
        """For each name, the columns that fit it best: as spelt, in another case, or by another name."""
        spelling = {name: name for name in self.names} | dict(self.chosen) | self.bound
        plain = [_plain(column) for column in header]
        given_away = {_plain(column) for column in self.chosen.values()}
        taken = {_plain(column) for column in spelling.values()}
        candidates = {}
        for name, spelt in spelling.items():
            settled = name in self.chosen or name in self.bound
            if not settled and _plain(name) in given_away:
                continue
            others = set() if settled else set(map(_plain, OTHER_NAMES.get(name, ()))) - taken
            fitting = (
                [column for column in header if column == spelt]
                or [column for column, key in zip(header, plain, strict=True) if key == _plain(spelt)]
                or [column for column, key in zip(header, plain, strict=True) if key in others]
            )
            if fitting:
                candidates[name] = fitting
        return candidates

    def is_own_name(self, name: str, column: str) -> bool:
        """Whether the column has the task's name or the one in `--columns`, and not one of the others."""
        return _plain(column) == _plain(self.chosen.get(name, name))

    def check_chosen(self, data: object) -> None:
        for name, column in self.chosen.items():
            if self._seen and name not in self.bound:
                raise BadInput(
                    f"--columns {name}={column}: {data} has no '{column}'. {did_you_mean(column, self._seen)}"
                )

    def note(self, sentence: str) -> None:
        self._notes[sentence] = None

    def skip(self, what: str, count: int = 1) -> None:
        """`what` completes "Skipped ...: 3"."""
        self._skipped[what] += count

    @property
    def notes(self) -> list[str]:
        """Notes are published with the release, so they name no file and quote no row."""
        notes = list(self._notes)
        for name, column in self.bound.items():
            if _plain(column) != _plain(name):
                notes.append(f"The column '{column}' was read as {name}.")
        has_unread_columns = self._seen.keys() - set(self.bound.values())
        if self.truths and has_unread_columns and self.bound.keys().isdisjoint(self.truths):
            name = self.truths[0]
            notes.append(f"No column was read as {name}. If the data has one, pass --columns {name}=COLUMN.")
        return notes + [f"Skipped {what}: {count}." for what, count in self._skipped.items() if count]


def refusing_damage(path: Path, *failures: type[Exception]) -> AbstractContextManager[None]:
    return blaming_input(f"{path} is cut off or damaged", "Save or download it again.", failures)


def _plain(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
