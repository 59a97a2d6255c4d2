"""Whether one text follows another."""

from typing import Any, ClassVar

from scipy.special import softmax

from onnxship.core.tensors import Tensors
from onnxship.gate.budget import Limit, Limits
from onnxship.gate.measures.base import Measure
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.readers.text import PairReader


class Chances(Measure):
    """How far the chance that the second text follows has moved."""

    limits: ClassVar[Limits] = {"chance_moved": Limit(0.02, four_bit=0.05, floor=False)}

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> float:
        before, after = (softmax(answer[self.output], axis=-1)[:, 0] for answer in (expected, actual))
        return float(abs(after - before).mean())


class NextSentence(Head):
    name = "next-sentence-prediction"
    has_pipeline = False
    reads = PairReader
    architectures = ("ForNextSentencePrediction",)
    auto_model = "AutoModelForNextSentencePrediction"
    weight_names = ("seq_relationship",)
    measure = Chances(unit="pairs")
