"""The masks of whatever lies under given points of a picture, as SAM finds them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnxship.gate.measures.signals import Masks
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.picture import CostlyPictureReader, Picture
from onnxship.predict.maps import MaskMaker

POINTS = np.array([[0.5, 0.5], [0.25, 0.3], [0.7, 0.8], [0.8, 0.2]], np.float32)


class PointsReader(CostlyPictureReader):
    """One graph takes a picture with all its prompts. Each prompt is one point or more."""

    input_axes = ("num_prompts", "num_points")
    untested = ("boxes and background points as prompts: the file takes only points on an object",)
    predictor = MaskMaker

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        """The points are spread over each picture. A batch gets more of them, so that their number varies."""
        batch = super().encode(samples)
        pixels = batch.tensors["pixel_values"]
        prompts, points = (4, 1) if len(samples) == 1 else (3, 2 + len(samples) % 2)
        shares = np.stack([POINTS, POINTS / 2, POINTS[::-1]], axis=1)[:prompts, :points]
        sizes = batch.tensors.get("reshaped_input_sizes", np.tile(pixels.shape[2:], (len(samples), 1)))
        places = shares * sizes[:, None, None, ::-1].astype(np.float32)
        return replace(batch, tensors={"pixel_values": pixels, "input_points": places})


class MaskGeneration(Head):
    name = "mask-generation"
    reads = PointsReader
    config_key = "prompt_encoder_config"
    auto_model = "AutoModelForMaskGeneration"
    has_pipeline = takes_fixed_shapes = False
    weight_names = ("mask_decoder",)
    outputs = ("pred_masks", "iou_scores")
    most_samples = 64
    measure = Masks(output="pred_masks")
