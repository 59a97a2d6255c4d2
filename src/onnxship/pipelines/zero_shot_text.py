"""Which of several labels fits a text, as a model of entailment tells. It was trained on none of them."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.gate.measures.classes import Entailments
from onnxship.pipelines.base.hub_task import Encoded, Sample, TaskSettings
from onnxship.pipelines.base.sentence_text import EXAMPLE
from onnxship.pipelines.base.text import Text
from onnxship.pipelines.text_classification import TextClassification
from onnxship.settings.records import UserFiles

HYPOTHESIS = "This example is {}."
"""As in the pipelines of transformers and transformers.js."""
TOPICS = ("travel", "food", "work", "nature")


class Candidates(Text):
    """`second` holds the labels, one on each line."""

    @property
    def raw(self) -> dict[str, str]:
        return {"text": self.first}


class ZeroShotText(TextClassification):
    """A row with a `text_pair` is a premise and a hypothesis, as in training, and is judged by its class."""

    name, aliases, architectures = "zero-shot-classification", (), ()
    columns = Columns(inputs=("text", "text_pair", "candidate_labels"), truths=("label",))
    js_arguments = f"{json.dumps(EXAMPLE)}, {json.dumps(TOPICS)}"
    usage_input = f"""\
text, labels = "The train from Lisbon was wonderful.", {list(TOPICS)}
hypotheses = ["{HYPOTHESIS}".format(label) for label in labels]
inputs = processor([text] * len(labels), hypotheses, padding=True, truncation=True, return_tensors="np")"""

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self.js_model = ""
        if (
            self.sentence.prompt
            or self.sentence.chat
            or self.sentence.call_options.get("add_special_tokens") is False
        ):
            raise BadInput(
                f"{files.source} has a prompt, a chat template or special tokens of its own, which no "
                f"pipeline for {self.name} applies. Pass --task text-classification."
            )

    @classmethod
    def suits(cls, config: Mapping[str, Any]) -> bool:
        return any(map(_entails, (config.get("id2label") or {}).values()))

    @cached_property
    def measure(self) -> Entailments:
        entailment = list(map(_entails, self.labels)).index(True)
        return Entailments(classes=len(self.labels), labels=tuple(self.labels), entailment=entailment)

    @property
    def usage_output(self) -> str:
        return f'print(labels[outputs["logits"][:, {self.measure.entailment}].argmax()])'

    def read(self, row: Row) -> Sample[Text]:
        if row.get("candidate_labels") is None or row.get("text_pair") is not None:
            return super().read(row)
        listed = row.items("candidate_labels") or str(row.get("candidate_labels")).split(",")
        labels = [row.composed("candidate_labels", " ".join(str(label).split())) for label in listed]
        if len(labels) < 2 or not all(labels):
            raise row.wrong("candidate_labels", 'a list of two texts or more, such as ["sport", "politics"]')
        names, label = [name.casefold() for name in labels], str(row.get("label")).casefold()
        if row.get("label") is not None and label not in names:
            raise row.wrong("label", "one of the row's candidate_labels")
        truth = None if row.get("label") is None else names.index(label)
        return Sample(Candidates(row.text("text"), "\n".join(labels)), row.where, truth)

    def encode(self, samples: Sequence[Sample[Text]]) -> Encoded:
        """Where a batch must have a row for each sample, the first label stands for all."""
        firsts = (_pairs(it)[0] if isinstance(it.input, Candidates) else it for it in samples)
        return super().encode(list(firsts))

    def encode_rows(self, samples: Sequence[Sample[Text]]) -> Encoded:
        return super().encode([pair for sample in samples for pair in _pairs(sample)])


def _entails(label: object) -> bool:
    return str(label).lower().startswith("entail")


def _pairs(sample: Sample[Text]) -> list[Sample[Text]]:
    """A text with neither a pair nor a class is tried with a few general topics."""
    text = sample.input
    if (text.second or sample.label is not None) and not isinstance(text, Candidates):
        return [sample]
    labels = text.second.split("\n") if text.second else TOPICS
    return [Sample(Text(text.first, HYPOTHESIS.format(it), text.length), sample.where) for it in labels]
