"""A depth for each pixel."""

from onnxship.gate.measures.signals import Depths
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.readers.picture import PictureReader


class DepthEstimation(Head):
    name = "depth-estimation"
    reads = PictureReader
    architectures = ("ForDepthEstimation",)
    auto_model = "AutoModelForDepthEstimation"
    outputs = ("predicted_depth",)
    measure = Depths()
    show_answer = 'print(outputs["predicted_depth"][0].shape)  # This map may be smaller than the picture.'
