"""The span of a context that answers a question."""

import ast
from collections.abc import Iterator
from typing import Any

from onnxship.core.tensors import Array
from onnxship.data import builtin
from onnxship.data.columns import Columns
from onnxship.data.row import Row
from onnxship.gate.measures.spans import Passage, Spans
from onnxship.pipelines.base.hub_task import Encoded, Sample
from onnxship.pipelines.base.text import Text, TextTask


class QuestionAnswering(TextTask):
    name = "question-answering"
    architectures = ("ForQuestionAnswering", "ForQuestionAnsweringSimple")
    auto_model = "AutoModelForQuestionAnswering"
    head = ("qa_",)
    outputs = ("start_logits", "end_logits")
    measure = Spans()
    columns = Columns(inputs=("question", "context"), truths=("answers",))
    takes_pairs = True
    js_arguments = '"Where does it start?", "The train runs from Lisbon to Madrid."'
    usage_input = """\
inputs = processor("Where does it start?", "The train runs from Lisbon to Madrid.", return_tensors="np")"""
    usage_output = """\
start, end = outputs["start_logits"][0].argmax(), outputs["end_logits"][0].argmax()
print(processor.decode(inputs["input_ids"][0, start : end + 1]))"""

    def builtin_rows(self) -> Iterator[Row]:
        texts = builtin.sentences()
        for index, text in enumerate(texts):
            question = f"What is said about {' '.join(text.split()[:3])}?"
            yield Row({"question": question, "context": f"{texts[index - 1]} {text}"}, builtin.WHERE)

    def read(self, row: Row) -> Sample[Text]:
        return Sample(Text(row.text("question"), row.text("context")), row.where, _answers(row))

    def encode_row(self, sample: Sample[Text]) -> tuple[Encoded, Any]:
        batch = self.encode([sample])
        if not self.processor.is_fast:
            return batch, None
        tokens = self.tokenize(sample.input, return_offsets_mapping=True)
        context = [index for index, part in enumerate(tokens.sequence_ids()) if part == 1]
        if not context:
            return batch, None
        offsets = [tokens["offset_mapping"][index] for index in context]
        text = sample.input.second or ""
        return batch, Passage(first_token=context[0], offsets=offsets, text=text, answers=sample.label)

    def real_positions(self, batch: Encoded, output: Array) -> Array:
        return batch.tensors["attention_mask"].astype(bool)


def _answers(row: Row) -> list[str]:
    """From one text, a list, or either of SQuAD's layouts, any of which a table holds as text."""
    answers = row.get("answers") or []
    if isinstance(answers, str) and answers.startswith(("{", "[{")):
        try:
            answers = ast.literal_eval(answers)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            answers = None
    elif isinstance(answers, str):
        answers = row.items("answers") if answers.startswith(("['", '["', "[]")) else [answers]
    answers = answers.get("text") if isinstance(answers, dict) else answers
    if isinstance(answers, list):
        answers = [answer.get("text") if isinstance(answer, dict) else answer for answer in answers]
    if not isinstance(answers, list) or not all(isinstance(answer, str) for answer in answers):
        raise row.wrong("answers", 'a text, a list of texts, or {"text": [...]}')
    return [row.composed("answers", answer) for answer in answers]
