"""The masks of whatever lies under given points of a picture, as SAM finds them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxship.gate.measures.pixels import Masks
from onnxship.pipelines.base.hub_task import Encoded, Sample, TaskSettings
from onnxship.pipelines.base.image import ImageTask, Picture
from onnxship.settings.records import UserFiles

POINTS = np.array([[0.5, 0.5], [0.25, 0.3], [0.7, 0.8], [0.8, 0.2]], np.float32)


class MaskGeneration(ImageTask):
    """One graph takes a picture with all its prompts. Each prompt is one point or more."""

    name = "mask-generation"
    architectures = ()
    auto_model = "AutoModelForMaskGeneration"
    has_pipeline = takes_fixed_shapes = False
    head = ("mask_decoder",)
    outputs = ("pred_masks", "iou_scores")
    input_axes = ("num_prompts", "num_points")
    takes_much_memory, most_samples = True, 64
    measure = Masks(output="pred_masks")
    usage_output = 'print((outputs["pred_masks"][0, 0, outputs["iou_scores"][0, 0].argmax()] > 0).mean())'

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self.usage_input += '\ninputs["input_points"] = [[[[20, 10]]]]  # x and y in the resized picture.'

    @classmethod
    def claims(cls, architecture: str, config: Mapping[str, Any]) -> bool:
        return "prompt_encoder_config" in config

    @property
    def untested(self) -> list[str]:
        return ["boxes and background points as prompts: the file takes only points on an object"]

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        """The points are spread over each picture. A batch gets more of them, so that their number varies."""
        batch, several = super().encode(samples), len(samples) > 1
        prompts = np.stack([POINTS, POINTS / 2, POINTS[::-1]], axis=1)[
            : 4 - several, : 1 + several * (len(samples) % 2 + 1)
        ]
        whole = np.tile(batch.tensors["pixel_values"].shape[2:], (len(samples), 1))
        points = prompts * batch.tensors.get("reshaped_input_sizes", whole)[:, None, None, ::-1].astype(
            np.float32
        )
        return replace(batch, tensors={"pixel_values": batch.tensors["pixel_values"], "input_points": points})
