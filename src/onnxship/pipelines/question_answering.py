"""The span of a context that answers a question."""

import ast
from collections.abc import Iterator

from onnxship.core.tensors import Array
from onnxship.data.row import Row
from onnxship.gate.measures.classes import Passage, Spans
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.text import PairReader, Text
from onnxship.predict.questions import Answerer


class QuestionReader(PairReader):
    columns = ("question", "context")

    def rows_of(self, sentences: list[str]) -> Iterator[dict[str, str]]:
        for index, text in enumerate(sentences):
            question = f"What is said about {' '.join(text.split()[:3])}?"
            yield {"question": question, "context": f"{sentences[index - 1]} {text}"}

    def real_positions(self, batch: Encoded, output: Array) -> Array:
        return batch.tensors["attention_mask"].astype(bool)


class QuestionAnswering(Head):
    name = "question-answering"
    reads = QuestionReader
    reader: QuestionReader
    architectures = ("ForQuestionAnswering", "ForQuestionAnsweringSimple")
    auto_model = "AutoModelForQuestionAnswering"
    weight_names = ("qa_",)
    outputs = ("start_logits", "end_logits")
    truths = ("answers",)
    measure = Spans()
    predictor = Answerer

    def truth(self, sample: Sample[Text], batch: Encoded) -> Passage | None:
        if not self.reader.processor.is_fast:
            return None
        tokens = self.reader.tokenize(sample.input, return_offsets_mapping=True)
        context = [index for index, part in enumerate(tokens.sequence_ids()) if part == 1]
        if not context:
            return None
        offsets, text = [tokens["offset_mapping"][index] for index in context], sample.input.second or ""
        return Passage(first_token=context[0], offsets=offsets, text=text, answers=sample.label)

    def label_of(self, row: Row, given: Text) -> list[str]:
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
