"""A depth for each pixel."""

from onnxship.gate.measures.signals import Depths
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.readers.picture import PictureReader
from onnxship.predict.maps import DepthEstimator


class DepthEstimation(Head):
    name = "depth-estimation"
    reads = PictureReader
    architectures = ("ForDepthEstimation",)
    auto_model = "AutoModelForDepthEstimation"
    outputs = ("predicted_depth",)
    measure = Depths()
    predictor = DepthEstimator
