"""Where a person's joints are in a picture that shows that one person, as ViTPose finds them."""

from collections.abc import Sequence

import numpy as np

from onnxship.gate.measures.signals import Keypoints
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.picture import Picture, PictureReader, pixels_of
from onnxship.predict.picture import PersonModel


class PersonReader(PictureReader):
    predictor = PersonModel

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
