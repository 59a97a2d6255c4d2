"""A depth for each pixel."""

from onnxship.gate.measures.pixels import Depths
from onnxship.pipelines.base.image import ImageTask


class DepthEstimation(ImageTask):
    name = "depth-estimation"
    architectures = ("ForDepthEstimation",)
    auto_model = "AutoModelForDepthEstimation"
    outputs = ("predicted_depth",)
    measure = Depths()
    usage_output = 'print(outputs["predicted_depth"][0].shape)  # This map may be smaller than the picture.'
