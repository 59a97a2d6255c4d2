"""Where a person's joints are in a picture that shows that one person, as ViTPose finds them."""

from collections.abc import Sequence

import numpy as np

from onnxship.gate.measures.signals import Keypoints
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Example, Sample
from onnxship.pipelines.readers.picture import MAKE_IMAGE, Picture, PictureReader, pixels_of

MAKE_INPUTS = 'inputs = processor(image, boxes=[[[0, 0, *image.size]]], return_tensors="np")'


class PersonReader(PictureReader):
    example = Example(make_inputs=MAKE_IMAGE + MAKE_INPUTS)

    def encode(self, samples: Sequence[Sample[Picture]]) -> Encoded:
        pictures = list(map(pixels_of, samples))
        boxes = [[[0, 0, *picture.size]] for picture in pictures]
        features = self.processor(pictures, boxes=boxes, return_tensors="np")
        return Encoded({"pixel_values": np.asarray(features["pixel_values"], np.float32)})


class PoseEstimation(Head):
    name = "keypoint-detection"
    reads = PersonReader
    architectures = ("ForPoseEstimation",)
    auto_model = "VitPoseForPoseEstimation"
    has_pipeline = False
    outputs = ("heatmaps",)
    measure = Keypoints()
    show_answer = 'print([np.unravel_index(it.argmax(), it.shape) for it in outputs["heatmaps"][0]])'
