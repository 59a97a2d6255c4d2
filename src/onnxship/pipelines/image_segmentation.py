"""A class for each pixel."""

from onnxship.gate.measures.pixels import PixelClasses
from onnxship.pipelines.base.hub_task import TaskSettings
from onnxship.pipelines.base.image import ImageTask
from onnxship.settings.records import UserFiles

# Each picture has thousands of answers, and its scores can take a hundred megabytes of disk.
MOST_PICTURES = 64


class ImageSegmentation(ImageTask):
    name = "image-segmentation"
    architectures = ("ForSemanticSegmentation",)
    auto_model = "AutoModelForSemanticSegmentation"
    takes_much_memory = True
    measure = PixelClasses()
    usage_output = """\
classes = outputs["logits"][0].argmax(axis=0)  # This map may be smaller than the picture.
print([config.id2label[label] for label in np.unique(classes)])"""

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(
            files, settings.model_copy(update={"max_samples": min(settings.max_samples, MOST_PICTURES)})
        )
