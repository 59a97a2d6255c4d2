"""The objects in a picture that fit given texts, as OWL-ViT finds them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnxship.gate.measures.boxes import Boxes
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.picture import Picture, PictureReader, pixels_of
from onnxship.predict.zero_shot_pictures import ZeroShotDetector

QUERIES = ("a person", "a car", "an animal", "a chair", "a bottle", "a tree")


class QueriedPictureReader(PictureReader):
    auto_processor = "AutoProcessor"
    input_axes = ("sequence_length", "image_batch_size")
    output_axes = ("num_queries",)
    untested = (f"other queries than these: {', '.join(QUERIES)}",)
    predictor = ZeroShotDetector

    def save_files(self, folder: Path) -> None:
        """The checkpoint's own files serve."""

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        """A made-up batch gets fewer and shorter queries, so that the export sees their number vary."""
        padding = "longest" if len(samples) > 1 else "max_length"
        return self._encode(samples, QUERIES[len(samples) :] or QUERIES, padding)

    def encode_rows(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        return self._encode(samples, QUERIES, "max_length")

    def _encode(self, samples: Sequence[Sample[Picture]], queries: Sequence[str], padding: str) -> Encoded:
        texts, pictures = [list(queries)] * len(samples), list(map(pixels_of, samples))
        given = self.processor(text=texts, images=pictures, padding=padding, return_tensors="np")
        tensors = {name: np.asarray(given[name]) for name in ("pixel_values", "input_ids", "attention_mask")}
        return Encoded(tensors, [self.lengths.longest] * len(samples))


class ZeroShotObjects(Head):
    name = "zero-shot-object-detection"
    reads = QueriedPictureReader
    architectures = ("ForObjectDetection",)
    config_key = "text_config"
    auto_model = "AutoModelForZeroShotObjectDetection"
    takes_fixed_shapes = takes_preprocess = False
    weight_names = ("class_head",)
    outputs = ("logits", "pred_boxes")
    # Its scores are low, and transformers' pipeline keeps the boxes above this one.
    measure = Boxes(labels=QUERIES, confident=0.1)
