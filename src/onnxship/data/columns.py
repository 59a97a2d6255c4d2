"""Finding the columns that a task reads, under whatever names the data has for them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxship.core.errors import BadInput, did_you_mean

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


@dataclass(frozen=True)
class Columns:
    """What a task reads from a row."""

    inputs: tuple[str, ...] = ("text",)
    """In data without columns, each file or line fills the first input."""
    truths: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.inputs, *self.truths)


class Matcher:
    """Binds a task's names to one data set's columns. A binding holds for all later rows."""

    def __init__(self, columns: Columns, chosen: Mapping[str, str], *, lenient: bool = False) -> None:
        """A `lenient` matcher leaves a name unbound where several columns fit it."""
        if wrong := next((name for name in chosen if name not in columns.names), None):
            raise BadInput(
                f"--columns {wrong}={chosen[wrong]}: this task reads no '{wrong}'. Put its name first and "
                f"your column second. {did_you_mean(wrong, columns.names)}"
            )
        self.columns = columns
        self.chosen = chosen
        self.lenient = lenient
        self.bound: dict[str, str] = {}
        self.seen: dict[str, None] = {}
        self._last: tuple[Sequence[str], dict[str, str]] = ((), {})

    def match(self, header: Sequence[str], where: str) -> dict[str, str]:
        """`{name: column}` for the names that this header has."""
        if header != self._last[0]:
            found = {}
            for name, fitting in self.candidates(header).items():
                if len(fitting) == 1:
                    found[name] = fitting[0]
                elif not self.lenient:
                    raise BadInput(
                        f"{where} has the columns '{fitting[0]}' and '{fitting[1]}', and either could be the "
                        f"{name}. Rename one, or choose with --columns {name}=COLUMN."
                    )
            self.bound = found | self.bound
            if len(self.seen) < 100:
                self.seen |= dict.fromkeys(header)
            self._last = (header, found)
        return self._last[1]

    def candidates(self, header: Sequence[str]) -> dict[str, list[str]]:
        """For each name, the columns that fit it best: as spelt, in another case, or by another name."""
        spelling = {name: name for name in self.columns.names} | dict(self.chosen) | self.bound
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
            if self.seen and name not in self.bound:
                raise BadInput(
                    f"--columns {name}={column}: {data} has no '{column}'. {did_you_mean(column, self.seen)}"
                )

    @property
    def notes(self) -> list[str]:
        notes = [
            f"The column '{column}' was read as {name}."
            for name, column in self.bound.items()
            if _plain(column) != _plain(name)
        ]
        truths = self.columns.truths
        if truths and not self.bound.keys() & set(truths) and self.seen.keys() - set(self.bound.values()):
            notes.append(
                f"No column was read as {truths[0]}. If the data has one, pass --columns {truths[0]}=COLUMN."
            )
        return notes


def _plain(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
