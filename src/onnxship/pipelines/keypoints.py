"""Where a person's joints are in a picture that shows that one person, as ViTPose finds them."""

from collections.abc import Sequence

import numpy as np

from onnxship.gate.measures.pixels import Keypoints
from onnxship.pipelines.base.hub_task import Encoded, Sample, TaskSettings
from onnxship.pipelines.base.image import ImageTask, Picture, pixels_of
from onnxship.settings.records import UserFiles


class PoseEstimation(ImageTask):
    name = "keypoint-detection"
    architectures = ("ForPoseEstimation",)
    auto_model = "VitPoseForPoseEstimation"
    has_pipeline = False
    outputs = ("heatmaps",)
    measure = Keypoints()
    usage_output = 'print([np.unravel_index(it.argmax(), it.shape) for it in outputs["heatmaps"][0]])'

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        self.usage_input = self.usage_input.replace("(image,", "(image, boxes=[[[0, 0, *image.size]]],")

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        pictures = list(map(pixels_of, samples))
        features = self.processor(
            pictures, boxes=[[[0, 0, *it.size]] for it in pictures], return_tensors="np"
        )
        return Encoded({"pixel_values": np.asarray(features["pixel_values"], np.float32)})
