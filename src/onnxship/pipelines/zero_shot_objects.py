"""The objects in a picture that fit given texts, as OWL-ViT finds them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxship.core.tensors import Array
from onnxship.gate.measures.boxes import Boxes
from onnxship.pipelines.base.hub_task import Encoded, Sample, TaskSettings
from onnxship.pipelines.base.image import USAGE, ImageTask, Picture, pixels_of
from onnxship.settings.records import UserFiles

QUERIES = ("a person", "a car", "an animal", "a chair", "a bottle", "a tree")


class ZeroShotObjects(ImageTask):
    name = "zero-shot-object-detection"
    architectures = ("ForObjectDetection",)
    auto_model, auto_processor = "AutoModelForZeroShotObjectDetection", "AutoProcessor"
    js_arguments = '"photo.jpg", ["a person", "a car"]'
    takes_fixed_shapes = takes_preprocess = False
    head = ("class_head",)
    outputs = ("logits", "pred_boxes")
    input_axes = ("sequence_length", "image_batch_size")
    output_axes = ("num_queries",)
    takes_much_memory = True
    # Its scores are low, and transformers' pipeline keeps the boxes above this one.
    measure = Boxes(labels=QUERIES, confident=0.1)
    usage_output = """\
scores = 1 / (1 + np.exp(-outputs["logits"][0].astype(float)))  # A box is its centre and size, from 0 to 1.
print([(queries[query], outputs["pred_boxes"][0, box]) for box, query in np.argwhere(scores > 0.1)])"""

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self.usage_input = f"""{USAGE}\
queries = ["a person", "a car"]
inputs = processor(text=[queries], images=image, return_tensors="np")"""

    @classmethod
    def claims(cls, architecture: str, config: Any) -> bool:
        return cls.fits(architecture) and "text_config" in config

    @property
    def untested(self) -> list[str]:
        return [f"other queries than these: {', '.join(QUERIES)}"]

    def save_processor(self, folder: Path) -> None:
        """The checkpoint's own files serve."""

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        """A made-up batch gets fewer and shorter queries, so that the export sees their number vary."""
        return self._encode(
            samples, QUERIES[len(samples) :], padding=True if len(samples) > 1 else "max_length"
        )

    def encode_rows(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        return self._encode(samples, QUERIES, padding="max_length")

    def _encode(self, samples: Sequence[Sample[Picture]], queries: Sequence[str], **options: Any) -> Encoded:
        texts = [list(queries or QUERIES)] * len(samples)
        given = self.processor(
            text=texts, images=list(map(pixels_of, samples)), return_tensors="np", **options
        )
        tensors: dict[str, Array] = {
            name: np.asarray(given[name]) for name in ("pixel_values", "input_ids", "attention_mask")
        }
        return Encoded(tensors, [self.lengths.longest] * len(samples))
