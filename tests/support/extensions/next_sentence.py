"""Whether one text follows another."""

from collections.abc import Iterator
from itertools import pairwise

from onnxship.data import builtin
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.pipelines.base.classification import Classification
from onnxship.pipelines.base.hub_task import Sample
from onnxship.pipelines.base.text import Text, TextTask


class NextSentence(Classification[Text], TextTask):
    name = "next-sentence-prediction"
    architectures = ("ForNextSentencePrediction",)
    auto_model = "AutoModelForNextSentencePrediction"
    head = ("seq_relationship",)
    columns = Columns(inputs=("text", "text_pair"), truths=("label",))
    takes_pairs = True

    def builtin_rows(self) -> Iterator[Row]:
        for first, second in pairwise(builtin.sentences()):
            yield Row({"text": first, "text_pair": second}, builtin.WHERE)

    def read(self, row: Row) -> Sample[Text]:
        return Sample(Text(row.text("text"), row.text("text_pair")), row.where, self.truth(row))
