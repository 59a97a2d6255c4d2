"""A class for a picture."""

from dataclasses import replace

from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.pipelines.base.classification import Classification
from onnxship.pipelines.base.hub_task import Sample
from onnxship.pipelines.base.image import ImageTask, Picture


class ImageClassification(Classification[Picture], ImageTask):
    name = "image-classification"
    architectures = ("ForImageClassification", "ForImageClassificationWithTeacher")
    auto_model = "AutoModelForImageClassification"
    head = ("classifier", "head", "fc.")
    columns = Columns(inputs=("image",), truths=("label", "score"))

    def read(self, row: Row) -> Sample[Picture]:
        return replace(super().read(row), label=self.truth(row))
