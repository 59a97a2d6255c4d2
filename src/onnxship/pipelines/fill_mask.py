"""The token behind a mask."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.tensors import Array
from onnxship.gate.measures.classes import ClassScores
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.text import Text, TextReader
from onnxship.predict.fill_mask import MaskFiller

MASK_EVERY = 7


class MaskingReader(TextReader):
    def as_given(self, sample: Sample[Text]) -> str:
        """The mask stands early, where no cut takes it."""
        words = sample.input.first.split(" ")
        return " ".join([*words[:2], "[MASK]", *words[3:]])

    def encode_rows(self, samples: Sequence[Sample[Text]]) -> Encoded:
        """A text without a mask token has every seventh token masked, so that there is something to score."""
        batch, mask = self.encode(samples), self.processor.mask_token_id
        if mask is None:
            raise BadInput("The tokenizer has no mask token. Pass the right --task, or the right tokenizer.")
        special = list(set(self.processor.all_special_ids) - {self.processor.unk_token_id})
        for ids, real in zip(batch.tensors["input_ids"], batch.tensors["attention_mask"], strict=True):
            if mask not in ids:
                words = np.flatnonzero(~np.isin(ids, special)).tolist() or [real.argmax()]
                ids[words[len(words) // 2 % MASK_EVERY :: MASK_EVERY]] = mask
        return batch

    def scored_positions(self, batch: Encoded, output: Array) -> Array:
        """Only the masked ones: on the others a model copies its input, which any file can."""
        return batch.tensors["input_ids"] == self.processor.mask_token_id


class FillMask(Head):
    name = "fill-mask"
    reads = MaskingReader
    architectures = ("ForMaskedLM",)
    auto_model = "AutoModelForMaskedLM"
    weight_names = ("predictions", "lm_head", "vocab_", "decoder")
    predictor = MaskFiller

    @cached_property
    def measure(self) -> ClassScores:
        return ClassScores(classes=self.config.get("vocab_size", 1000), unit="masks")
