"""An encoder-decoder that reads or describes a picture, as TrOCR does."""

from onnxship.pipelines.base.generative import Transcribing
from onnxship.pipelines.readers.picture import PictureReader
from onnxship.predict.captions import Captioner


class ImageToText(Transcribing):
    name = "image-to-text"
    reads = PictureReader
    architectures = ("VisionEncoderDecoderModel", "ForConditionalGeneration")
    config_key = "vision_config"
    auto_model = "AutoModelForImageTextToText"
    untested = ("a prompt for the decoder, sampling and beam search",)
    predictor = Captioner
