"""A language model that continues a text."""

import json
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from onnxship.core.errors import blaming_input
from onnxship.data import limits
from onnxship.data.row import Row
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.reader import Encoded, Lengths, Sample
from onnxship.pipelines.generation.teacher_forcing import TIMED_TOKENS
from onnxship.pipelines.readers.text import EXAMPLE_TEXT, TOO_LONG, Text
from onnxship.pipelines.text_to_text import PromptReader, TextToText
from onnxship.predict.text_generation import TextGenerator

LONGEST_TESTED = 1024
WIDEST_WINDOW_TRIED = 8192
LONGEST_ROW = 256
MESSAGE_KEYS = ("role", "content")


class Chat(Text):
    """`first` is what is said, and `second` the messages as JSON, for the chat template."""

    @property
    def raw(self) -> dict[str, str]:
        return {"messages": self.second or ""}


class ChatReader(PromptReader):
    columns = ("text", "messages")
    attention_window = 0

    @property
    def tested_length(self) -> int:
        """Prompt and answer together. By default, long enough to pass an attention window."""
        window = self.attention_window if self.attention_window <= WIDEST_WINDOW_TRIED else 0
        usual = max(LONGEST_TESTED, window + 2 * TIMED_TOKENS)
        return self.settings.max_length or min(self.trained_length, usual)

    @property
    def lengths(self) -> Lengths:
        usual = super().lengths
        return usual._replace(longest=max(self.tested_length - TIMED_TOKENS, usual.shortest))

    @property
    def untested(self) -> list[str]:
        if self.attention_window < self.tested_length:
            return super().untested
        return [*super().untested, f"its attention window of {self.attention_window} tokens"]

    def read(self, row: Row) -> Text:
        if row.get("messages") is None or row.get("text") is not None:
            return super().read(row)
        messages = row.nested("messages")
        if not (messages and isinstance(messages, list) and all(map(_is_message, messages))):
            raise row.wrong("messages", 'a list such as [{"role": "user", "content": "Hello"}]')
        limits.check_text(sum(len(message["content"]) for message in messages), "messages", row.where)
        turns = [{key: row.composed("messages", said[key]) for key in MESSAGE_KEYS} for said in messages]
        return Chat(" ".join(turn["content"] for turn in turns), json.dumps(turns))

    def tokenize(self, text: Text, **options: Any) -> Any:
        if not isinstance(text, Chat):
            return super().tokenize(text, **options)
        problem = f"The chat template of {self.files.source} cannot write '{text.first[:60]}'"
        fix = "Correct the messages, or give the rows as `text`."
        with blaming_input(problem, fix, (ValueError, TemplateError)):
            chat = self.processor.apply_chat_template(json.loads(text.second or ""), tokenize=False)
        return super().tokenize(Text(chat, None, text.length), add_special_tokens=False, **options)

    def encode_rows(self, samples: Sequence[Sample[Text]]) -> Encoded:
        """A row is scored as it stands, by its perplexity. One that was not made long on purpose is cut."""
        whole = [dict(self.tokenize(sample.input)) for sample in samples]
        rows = [
            {name: values[: sample.input.length or LONGEST_ROW] for name, values in row.items()}
            for sample, row in zip(samples, whole, strict=True)
        ]
        return self.pad(rows, cut=rows != whole or any(map(self.was_cut, samples, whole)))

    def as_given(self, sample: Sample[Text]) -> Any:
        text = sample.input
        return json.loads(text.second or "") if isinstance(text, Chat) else text.first

    def awkward_inputs(self) -> dict[str, Any]:
        """A prompt that is too long is refused, and not cut."""
        inputs = {what: it for what, it in super().awkward_inputs().items() if what != TOO_LONG}
        chat = [{"role": "user", "content": EXAMPLE_TEXT}]
        return inputs | ({"a chat": chat} if self.processor.chat_template else {})

    def inspect(self, model: Any, task: str) -> None:
        super().inspect(model, task)
        self.has_plain_tokenizer = not self.processor.chat_template

    def pad(self, rows: list[dict[str, list[int]]], *, cut: bool) -> Encoded:
        self.processor.padding_side = "left"
        self.processor.pad_token = self.processor.pad_token or self.processor.eos_token
        return super().pad(rows, cut=cut)


class TextGeneration(Generative):
    name = "text-generation"
    reads = ChatReader
    reader: ChatReader
    architectures, other_architectures = ("ForCausalLM", "LMHeadModel"), TextToText.architectures
    auto_model = "AutoModelForCausalLM"
    has_encoder = False
    predictor = TextGenerator
    untested = ("sampling",)

    def learn(self, *, attention_window: int, takes_mask: bool) -> None:
        self.reader.attention_window = attention_window


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in MESSAGE_KEYS)
