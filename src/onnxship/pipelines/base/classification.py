"""The heads whose answers are the model's classes."""

import re
from functools import cached_property
from typing import Any, ClassVar

from onnxship.data.labels import Declared
from onnxship.data.row import Row
from onnxship.gate.measures.classes import ClassScores, LabelSets
from onnxship.gate.measures.scores import Scores
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Reader
from onnxship.predict.labels import class_names

FLAGS = dict.fromkeys(("0", "0.", "0.0", "false"), False) | dict.fromkeys(("1", "1.", "1.0", "true"), True)


class WithClasses(Head):
    def __init__(self, reader: Reader[Any]) -> None:
        super().__init__(reader)
        self.labels = class_names(self.config)


class Classification(WithClasses):
    """One class, several labels or one score for a whole row."""

    truths: ClassVar[tuple[str, ...]] = ("label", "score")

    @cached_property
    def measure(self) -> ClassScores | LabelSets | Scores:
        problem = self.config.get("problem_type")
        if problem == "multi_label_classification":
            return LabelSets(labels=tuple(self.labels))
        if problem == "regression" or len(self.labels) == 1:
            return Scores()
        return ClassScores(classes=len(self.labels), labels=tuple(self.labels))

    def label_of(self, row: Row, given: Any) -> int | float | list[int] | None:
        label = row.get("label")
        is_name = isinstance(label, str) and label in self.labels
        several = None if is_name else row.items("label")
        if isinstance(self.measure, Scores):
            unscored = several is not None or isinstance(label, Declared)
            return None if unscored else row.optional_number("score" if label is None else "label")
        if isinstance(self.measure, LabelSets):
            if several is None and isinstance(label, str) and not is_name:
                several = re.split(r"\s*[,;|]\s*|(?<=\d)\s+(?=\d)", label)
            listed = [label] if several is None else several
            return None if label is None else self._label_set(listed)
        if several is not None or isinstance(label, dict):
            raise row.wrong("label", "one class id or name, since this model gives one class")
        return self.classes.class_id(label)

    def _label_set(self, labels: list[object]) -> list[int] | None:
        """From names or ids, or from a 0 or 1 for each class."""
        flags = [None if isinstance(one, Declared) else FLAGS.get(str(one).casefold()) for one in labels]
        # With two classes, [0, 1] could be either; transformers trains on flags.
        if len(labels) == len(self.labels) and None not in flags:
            return [index for index, flag in enumerate(flags) if flag]
        ids = [self.classes.class_id(label) for label in labels]
        return None if None in ids else sorted({index for index in ids if index is not None})
