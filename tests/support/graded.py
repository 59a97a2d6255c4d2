"""Classifiers of known accuracy on two sets of rows, and the same as another tool would publish them."""

import shutil
from functools import cached_property

import torch
import transformers as hf

from onnxship.data import builtin
from support import checkpoints
from support.foreign import export_text_model
from support.nights import retrain
from support.steps import contents, write_rows


class Graded:
    """The labels are the answers of `good`. `sharper` gives them too, and `worse` always gives one class."""

    def __init__(self, classifier, folder):
        self.folder, self.good = folder, classifier
        self.sharper, self.worse = (shutil.copytree(classifier, folder / it) for it in ("sharper", "worse"))
        retrain(retrain(self.sharper, factor=2), "classifier.bias", 2)
        retrain(self.worse, factor=1e-3)
        texts = builtin.sentences()[:13]
        rows = [
            {"text": text, "label": label}
            for text, label in zip(texts, answers(classifier, texts), strict=True)
        ]
        self.rows = write_rows(folder / "rows.jsonl", rows[:12])
        self.other_rows = write_rows(folder / "other-rows.jsonl", rows[1:])

    @cached_property
    def by_hand(self):
        """The files of a repo that holds `good`, exported without onnxship."""
        model = hf.AutoModelForSequenceClassification.from_pretrained(self.good)
        graph = export_text_model(model, self.folder / "by-hand/model.onnx", "logits").read_bytes()
        files = {name: data for name, data in contents(self.good).items() if name.endswith(".json")}
        return files | {"onnx/model.onnx": graph, "README.md": b"# Ours\n"}


def answers(checkpoint, texts):
    """The classes that PyTorch gives."""
    model = hf.AutoModelForSequenceClassification.from_pretrained(checkpoint)
    with torch.no_grad():
        return (
            model(**checkpoints.tokenizer()(texts, padding=True, return_tensors="pt"))
            .logits.argmax(-1)
            .tolist()
        )
