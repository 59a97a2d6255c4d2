"""Which of several texts follows from a first one. The inputs are [row, choice, token]."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from string import ascii_lowercase

import numpy as np

from onnxship.data.labels import whole_number
from onnxship.data.row import Row
from onnxship.gate.measures.classes import ClassScores
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.text import Text, TextReader
from onnxship.predict.choices import Chooser


class ChoicesReader(TextReader):
    """A sample's second text holds its choices, one on each line."""

    columns = ("text", "choices")
    input_axes = ("num_choices", "sequence_length")
    takes_pairs = needs_more_rows = True
    predictor = Chooser

    def rows_of(self, sentences: list[str]) -> Iterator[dict[str, object]]:
        """The first half of a sentence, with its own second half and those of the two before it."""
        halves = [(words[: len(words) // 2], words[len(words) // 2 :]) for words in map(str.split, sentences)]
        for index, (start, _) in enumerate(halves):
            endings = sorted(" ".join(halves[index - back][1]) for back in range(3))
            yield {"text": " ".join(start), "choices": endings}

    def read(self, row: Row) -> Text:
        row.required("choices")
        if len(row.items("choices") or ()) < 2:
            raise row.wrong("choices", 'a list of two texts or more, such as ["yes", "no"]')
        choices = [" ".join(choice.splitlines()) for choice in row.texts("choices")]
        return Text(row.text("text"), "\n".join(choices))

    def as_given(self, sample: Sample[Text]) -> dict[str, object]:
        return {"text": sample.input.first, "choices": (sample.input.second or "").split("\n")}

    def awkward_texts(self) -> dict[str, Text]:
        texts = super().awkward_texts().items()
        return {what: Text(text.first, "yes\nno, not at all") for what, text in texts if text.first}

    def of_length(self, samples: Sequence[Sample[Text]], length: int) -> Sample[Text]:
        """Two to four choices, so that the export sees their number vary."""
        starts = range(2 + length % 3)
        made = [TextReader.of_length(self, [*samples[start:], *samples[:start]], length) for start in starts]
        choices = "\n".join(sample.input.second or "" for sample in made)
        return replace(made[0], input=made[0].input._replace(second=choices))

    def encode(self, samples: Sequence[Sample[Text]]) -> Encoded:
        """A row with fewer choices than the others repeats its own."""
        rows = list(map(_pairs, samples))
        counts = list(map(len, rows))
        flat = super().encode([pair for pairs in rows for pair in islice(cycle(pairs), max(counts))])
        tensors = {name: a.reshape(len(samples), max(counts), -1) for name, a in flat.tensors.items()}
        longest = np.reshape(flat.lengths, (len(samples), -1)).max(axis=1)
        return Encoded(tensors, longest.tolist(), flat.cut, real=np.arange(max(counts)) < np.c_[counts])


class MultipleChoice(Head):
    name = "multiple-choice"
    reads = ChoicesReader
    architectures = ("ForMultipleChoice",)
    auto_model = "AutoModelForMultipleChoice"
    has_pipeline = takes_fixed_shapes = takes_preprocess = False
    truths = ("label",)
    measure = ClassScores(classes=None)

    def label_of(self, row: Row, given: Text) -> int | None:
        """By its index, its letter or its text. Data sets give -1 to the rows whose answer they withhold."""
        label, choices = str(row.get("label")).casefold(), (given.second or "").split("\n")
        spells_a_choice = label in ("true", "false") and label in (it.strip().casefold() for it in choices)
        number = None if spells_a_choice else whole_number(label)
        if row.get("label") is None or number == -1:
            return None
        if isinstance(row.get("label"), int) and number in range(len(choices)):
            return number
        meant = {
            index
            for index, choice in enumerate(choices)
            if number == index or label in (ascii_lowercase[index : index + 1], choice.strip().casefold())
        }
        if len({choices[index] for index in meant}) != 1:
            wanted = "one choice and no other: its index from 0, its letter from A, or its text"
            raise row.wrong("label", wanted)
        return min(meant)


def _pairs(sample: Sample[Text]) -> list[Sample[Text]]:
    choices = (sample.input.second or "").split("\n")
    return [Sample(sample.input._replace(second=choice or None), sample.where) for choice in choices]
