"""What the classification heads of all modalities share."""

from __future__ import annotations

from functools import cached_property

from onnxship.data.rows import Row
from onnxship.gate.measures import ClassScores, LabelSets, Scores
from onnxship.task_types.base import Input, TaskType


class Classification(TaskType[Input]):
    @cached_property
    def measure(self) -> ClassScores | LabelSets | Scores:
        problem = self.config.get("problem_type")
        if problem == "multi_label_classification":
            return LabelSets()
        if problem == "regression" or len(self.labels) == 1:
            return Scores()
        return ClassScores(classes=len(self.labels))

    @property
    def usage_output(self) -> str:
        if isinstance(self.measure, LabelSets):
            return 'print([config.id2label[i] for i, logit in enumerate(outputs["logits"][0]) if logit > 0])'
        if isinstance(self.measure, Scores):
            return 'print(outputs["logits"][0])'
        return 'print(config.id2label[int(outputs["logits"][0].argmax())])'

    def truth(self, row: Row) -> int | float | list[int] | None:
        label = row.get("label")
        if isinstance(self.measure, Scores):
            return (
                None
                if isinstance(label, list)
                else row.optional_number("score" if label is None else "label")
            )
        if isinstance(self.measure, LabelSets):
            return None if label is None else self._label_set(label if isinstance(label, list) else [label])
        if isinstance(label, list | dict):
            raise row.wrong("label", "one class id or name, since this model gives one class")
        return self.class_id(label)

    def _label_set(self, labels: list[object]) -> list[int] | None:
        """From names or ids, or from a 0 or 1 for each class."""
        flags = len(labels) == len(self.labels) and all(label in (0, 1) for label in labels)
        # With two classes, [0, 1] could be either; transformers trains on flags.
        if flags:
            return [index for index, flag in enumerate(labels) if flag]
        ids = [self.class_id(label) for label in labels]
        return None if None in ids else [index for index in ids if index is not None]
