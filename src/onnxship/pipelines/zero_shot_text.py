"""Which of several labels fits a text, as a model of entailment tells. It was trained on none of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.data.row import Row
from onnxship.gate.measures.classes import Entailments
from onnxship.pipelines.base.reader import Config, Encoded, Sample
from onnxship.pipelines.readers.text import Text
from onnxship.pipelines.text_classification import TextClassification, TextOrPairReader
from onnxship.predict.zero_shot_text import HYPOTHESIS, TOPICS, ZeroShotClassifier, entails


class Candidates(Text):
    """`second` holds the labels, one on each line."""

    @property
    def raw(self) -> dict[str, str]:
        return {"text": self.first}


class CandidatesReader(TextOrPairReader):
    """A row with a `text_pair` is a premise and a hypothesis, as in training, and is judged by its class."""

    columns = ("text", "text_pair", "candidate_labels")

    def read(self, row: Row) -> Text:
        if row.get("candidate_labels") is None or row.get("text_pair") is not None:
            return super().read(row)
        listed = row.items("candidate_labels") or str(row.get("candidate_labels")).split(",")
        labels = [row.composed("candidate_labels", " ".join(str(label).split())) for label in listed]
        if len(labels) < 2 or not all(labels):
            raise row.wrong("candidate_labels", 'a list of two texts or more, such as ["sport", "politics"]')
        return Candidates(row.text("text"), "\n".join(labels))

    def as_given(self, sample: Sample[Text]) -> str:
        return sample.input.first

    def encode(self, samples: Sequence[Sample[Text]]) -> Encoded:
        """Where a batch must have a row for each sample, the first label stands for all."""
        return super().encode([_pairs(it)[0] if isinstance(it.input, Candidates) else it for it in samples])

    def encode_rows(self, samples: Sequence[Sample[Text]]) -> Encoded:
        return super().encode([pair for sample in samples for pair in _pairs(sample)])


class ZeroShotText(TextClassification):
    name, aliases, architectures = "zero-shot-classification", (), ()
    reads = CandidatesReader
    truths = ("label",)
    predictor = ZeroShotClassifier

    def __init__(self, reader: CandidatesReader) -> None:
        super().__init__(reader)
        sentence = reader.sentence
        if sentence.prompt or sentence.chat or sentence.call_options.get("add_special_tokens") is False:
            raise BadInput(
                f"{self.files.source} has a prompt, a chat template or special tokens of its own, which no "
                f"pipeline for {self.name} applies. Pass --task text-classification."
            )

    @classmethod
    def suits(cls, config: Config) -> bool:
        return any(map(entails, (config.get("id2label") or {}).values()))

    @cached_property
    def measure(self) -> Entailments:
        entailment = list(map(entails, self.labels)).index(True)
        return Entailments(classes=len(self.labels), labels=tuple(self.labels), entailment=entailment)

    def label_of(self, row: Row, given: Any) -> int | float | list[int] | None:
        if not isinstance(given, Candidates) or row.get("label") is None:
            return super().label_of(row, given)
        names, label = (given.second or "").casefold().split("\n"), str(row.get("label")).casefold()
        if label not in names:
            raise row.wrong("label", "one of the row's candidate_labels")
        return names.index(label)


def _pairs(sample: Sample[Text]) -> list[Sample[Text]]:
    """A text with neither a pair nor a class is tried with a few general topics."""
    text = sample.input
    if (text.second or sample.label is not None) and not isinstance(text, Candidates):
        return [sample]
    labels = text.second.split("\n") if text.second else TOPICS
    return [Sample(Text(text.first, HYPOTHESIS.format(it), text.length), sample.where) for it in labels]
