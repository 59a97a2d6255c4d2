"""An ending turns a model's outputs into its answer, inside the graph, as predict.py does outside it."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import END
from onnxship.core.tensors import Tensors
from onnxship.predict.alphabet import timed_words
from onnxship.predict.base import Predictor
from onnxship.predict.boxes import Detector
from onnxship.predict.ctc import CtcTranscriber
from onnxship.predict.labels import ACTIVATIONS, Classifier, ranked
from onnxship.wrap.graph import FLOAT, STRING, UINT8, Nodes, Values

SPACE = ord(" ")
Options = dict[str, Any]
"""Those with which predict.py is called. The file has none, and leaves a threshold to its caller."""


class Ending:
    """This one adds nothing: the model's pooled vector is the answer."""

    def __init__(self, predictor: Any) -> None:
        self.predictor = predictor

    def write(self, nodes: Nodes, outputs: Values) -> None:
        """Add the file's outputs."""

    def read(self, outputs: Tensors, options: Options) -> Any:
        """The file's answer, in the form of predict.py's."""
        name = self.predictor.settings.get("output")
        return outputs[name][0] if name else None

    def by_predictor(self, outputs: Tensors, raw: Tensors, options: Options) -> Any:
        """What predict.py makes of the model's own outputs, which the file gives too."""
        return self.read(outputs, options)


class Classes(Ending):
    @property
    def _scores(self) -> str:
        return "probabilities" if self.predictor.activation in ("softmax", "sigmoid") else "scores"

    def write(self, nodes: Nodes, outputs: Values) -> None:
        names, logits = self.predictor.labels, nodes.Reshape(outputs["logits"], [-1])
        labels = nodes.strings(*names)
        nodes.output("label", nodes.Gather(labels, nodes.ArgMax(logits)), STRING, [1])
        nodes.output(self._scores, _activated(nodes, logits, self.predictor.activation), FLOAT, [len(names)])
        nodes.output("labels", labels, STRING, [len(names)])

    def read(self, outputs: Tensors, options: Options) -> Any:
        ranking = ranked(outputs["labels"].tolist(), outputs[self._scores])
        return sorted(ranking, key=lambda it: it["label"] != outputs["label"][0])

    def by_predictor(self, outputs: Tensors, raw: Tensors, options: Options) -> Any:
        return ranked(self.predictor.labels, ACTIVATIONS[self.predictor.activation](outputs["logits"][0]))


class Objects(Ending):
    def write(self, nodes: Nodes, outputs: Values) -> None:
        """As `best_boxes` reads them: a model without a class for "no object" uses a sigmoid."""
        names, logits = self.predictor.labels, nodes.Squeeze(outputs["logits"], [0])
        queries = nodes.length(logits)
        if (shape := outputs["logits"].shape) and shape[-1] == len(names):
            scores = nodes.Reshape(_activated(nodes, logits, "sigmoid"), [-1])
            places = nodes.Range(0, nodes.length(scores), 1)
        else:
            every = nodes.Slice(_activated(nodes, logits, "softmax"), [0], [len(names)], [1])
            best = nodes.ArgMax(nodes.to_float(every), axis=1, keepdims=0)
            places = nodes.Add(nodes.Range(0, nodes.Mul(queries, len(names)), len(names)), best)
            scores = nodes.Gather(nodes.Reshape(every, [-1]), places)
        most = nodes.Min(self.predictor.settings.get("most_boxes") or queries, nodes.length(scores))
        scores, order = nodes.TopK(scores, nodes.listed(most), _outputs=2)
        places = nodes.Gather(places, order)
        shares = nodes.Gather(nodes.Squeeze(outputs["pred_boxes"], [0]), nodes.Div(places, len(names)))
        to_corners = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], np.float32)
        size = nodes.to_float(nodes.Gather(nodes.Shape(nodes.graph.inputs[0]), [1, 0, 1, 0]))
        nodes.output("boxes", nodes.Mul(nodes.MatMul(shares, to_corners), size), FLOAT, ["boxes", 4])
        nodes.output("scores", scores, FLOAT, ["boxes"])
        labels = nodes.Gather(nodes.strings(*names), nodes.Mod(places, len(names)))
        nodes.output("labels", labels, STRING, ["boxes"])

    def read(self, outputs: Tensors, options: Options) -> Any:
        edges, corners = ("xmin", "ymin", "xmax", "ymax"), outputs["boxes"].astype(int).tolist()
        found = zip(outputs["scores"].tolist(), outputs["labels"].tolist(), corners, strict=True)
        return [
            {"score": score, "label": label, "box": dict(zip(edges, box, strict=True))}
            for score, label, box in found
            if score > options.get("threshold", 0)
        ]

    def by_predictor(self, outputs: Tensors, raw: Tensors, options: Options) -> Any:
        ((height, width, _),) = (pixels.shape for pixels in raw.values())
        return self.predictor.answer(outputs, (width, height), options.get("threshold", 0))


class Transcript(Ending):
    """In UTF-8, since ONNX has no operator that joins a list of strings."""

    def write(self, nodes: Nodes, outputs: Values) -> None:
        own = self.predictor
        pieces = own.labels if own.has_words else [it.strip() + own.separator for it in own.labels]
        table = np.array([piece.encode() for piece in pieces])
        letters = table.view(np.uint8).reshape(len(table), -1).astype(np.int64)  # Filled up with zeros.
        classes = nodes.ArgMax(nodes.Squeeze(outputs["logits"], [0]), axis=1, keepdims=0)
        is_repeat = nodes.Equal(classes, nodes.Concat([-1], nodes.Slice(classes, [0], [-1]), axis=0))
        written = nodes.Reshape(nodes.Gather(letters, nodes.Compress(classes, nodes.Not(is_repeat))), [-1])
        written = nodes.Concat(nodes.Compress(written, nodes.Greater(written, 0)), [SPACE], axis=0)
        is_letter = nodes.Not(nodes.Equal(written, SPACE))
        starts_word = nodes.Concat(nodes.Slice(is_letter, [1], [END]), [False], axis=0)
        follows_word = nodes.Greater(nodes.CumSum(nodes.to_int(is_letter), 0), 0)
        is_kept = nodes.Or(is_letter, nodes.And(starts_word, follows_word))
        nodes.output("transcript", nodes.Compress(written, is_kept), UINT8, ["bytes"])

    def read(self, outputs: Tensors, options: Options) -> Any:
        return {"text": outputs["transcript"].tobytes().decode()}

    def by_predictor(self, outputs: Tensors, raw: Tensors, options: Options) -> Any:
        own, classes = self.predictor, outputs["logits"][0].argmax(axis=-1).tolist()
        return {"text": own.separator.join(it[0] for it in timed_words(classes, own.labels, own.has_words))}


ENDINGS: dict[type[Predictor], type[Ending]] = {
    Classifier: Classes,
    Detector: Objects,
    CtcTranscriber: Transcript,
}


def ending_of(predictor: Predictor) -> Ending:
    return next((it for kind, it in ENDINGS.items() if isinstance(predictor, kind)), Ending)(predictor)


def _activated(nodes: Nodes, logits: ir.Value, activation: str) -> ir.Value:
    """In doubles, and without Sigmoid, whose kernel rounds a small chance to zero."""
    logits = nodes.to_double(logits)
    if activation == "sigmoid":
        return nodes.Div(1.0, nodes.Add(1.0, nodes.Exp(nodes.Neg(logits))))
    return getattr(nodes, activation.title())(logits)
