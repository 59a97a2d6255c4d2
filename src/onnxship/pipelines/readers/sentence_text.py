"""Texts as sentence-transformers feeds them: behind a prompt, in a chat template, or in lower case."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from jinja2 import TemplateError
from tokenizers import normalizers

from onnxship.core.errors import BadInput, blaming_input
from onnxship.core.model_files import update_json
from onnxship.pipelines.base.reader import Example, TaskSettings
from onnxship.pipelines.readers.sentence_folder import SentenceFolder
from onnxship.pipelines.readers.text import Text, TextReader, shortest
from onnxship.settings.records import UserFiles

ONE_SIDED = ("only_first", "only_second")
"""The ways to cut a pair that leave one of its texts whole."""
READS_PARTS = re.compile(r"""content\[|\.type|["']type["']""")
"""A template that does so takes a message's content as a list of parts."""


class SentenceReader(TextReader):
    """For any other checkpoint, this is a plain `TextReader`."""

    is_cross_encoder: ClassVar[bool] = False

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        found = SentenceFolder(self.folder)
        # As in sentence-transformers, the modules of the other kind of model do not apply.
        self.sentence = found if found.is_cross_encoder == self.is_cross_encoder else SentenceFolder(None)
        self.sentence.check()
        self._options = {"add_special_tokens": self.sentence.call_options.get("add_special_tokens", True)}

    @cached_property
    def processor(self) -> Any:
        tokenizer = self.load_processor(**self.sentence.tokenizer_options)
        self._changed_case = bool(self.sentence.encoder.get("do_lower_case")) and _lower_case(tokenizer)
        return tokenizer

    @property
    def stated_length(self) -> int | None:
        if self.files.preprocess or not self.sentence.modules:
            return super().stated_length
        positions = self.config.get("max_position_embeddings")
        return shortest(self.sentence.length or shortest(super().stated_length, positions))

    def tokenize(self, text: Text, **options: Any) -> Any:
        if not self.sentence.chat:
            prompted = Text(self.sentence.prompt + text.first, text.second, text.length)
            return super().tokenize(prompted, **self._options, **options)
        tokens = super().tokenize(Text(self._as_chat(text), None, text.length), **self._options, **options)
        if len(tokens.input_ids) == (text.length or self.tested_length) and (suffix := self._suffix(text)):
            tokens.input_ids[-len(suffix) :] = suffix[-len(tokens.input_ids) :]
        return tokens

    def save_files(self, folder: Path) -> None:
        tokenizer, options = self.processor, self.sentence.tokenizer_options
        if self._changed_case:
            # Most classes build their own normalizer as they load. The plain class keeps the saved one.
            options |= {name: getattr(tokenizer, name) for name in ("model_input_names", "padding_side")}
            options["tokenizer_class"] = "PreTrainedTokenizerFast"
        if options:
            update_json(folder / "tokenizer_config.json", options)
            if tokenizer.is_fast:
                tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
        super().save_files(folder)
        if self.sentence.modules:
            self.sentence.save(folder, self.max_length)

    def example_of(self, text: Text) -> Example:
        # Its ONNX backend runs the modules itself, on the encoder's output, which a head's graph lacks.
        loads = bool(self.sentence.modules) and not self.sentence.score_count
        return Example(
            make_inputs=self._in_python(text), js_arguments=self._in_js(text), in_sentence_transformers=loads
        )

    def _in_python(self, text: Text) -> str:
        """The lines that make `inputs` of this text, as `tokenize` does."""
        strategy = self.sentence.call_options.get("truncation")
        options = {"truncation": strategy if strategy in ONE_SIDED else True}
        if not self._options["add_special_tokens"]:
            options["add_special_tokens"] = False
        rest = f'{_as_keywords(options)}, return_tensors="np")'
        if not self.sentence.chat:
            second = f"{_quoted(text.second)}, " if text.second else ""
            return f"inputs = processor({self._prompted(text)}, {second}{rest}"
        template = _as_keywords({"tokenize": False, **self.sentence.template_options})
        lines = [
            f"messages = {_quoted(self._messages(text))}",
            f"inputs = processor(processor.apply_chat_template(messages, {template}), {rest}",
        ]
        if suffix := self._suffix(text):
            lines += [
                "# A chat that is cut keeps the template's ending.",
                'if inputs["input_ids"].shape[1] == processor.model_max_length:',
                f'    inputs["input_ids"][0, -{len(suffix)}:] = {suffix}',
            ]
        return "\n".join(lines)

    def _in_js(self, text: Text) -> str:
        """The arguments for transformers.js' tokenizer. Empty if one call of it cannot feed the model."""
        if self.sentence.chat or self.sentence.call_options.get("truncation") in ONE_SIDED:
            return ""
        options = [f"text_pair: {_quoted(text.second)}"] if text.second else []
        if not self._options["add_special_tokens"]:
            options.append("add_special_tokens: false")
        if text.second and "token_type_ids" in self.processor.model_input_names and self._changed_case:
            options.append("return_token_type_ids: true")
        return f"{self._prompted(text)}, {{ {', '.join([*options, 'truncation: true'])} }}"

    def _prompted(self, text: Text) -> str:
        return " + ".join(_quoted(part) for part in (self.sentence.prompt, text.first) if part)

    def _messages(self, text: Text) -> list[dict[str, Any]]:
        turns = {"query": text.first, "document": text.second} if text.second else {"user": text.first}
        if self.sentence.prompt:
            turns = {"system": self.sentence.prompt, **turns}
        form = (self.sentence.chat or {}).get("format", "auto")
        reads_parts = READS_PARTS.search(str(self.processor.chat_template))
        in_parts = form == "structured" or (form == "auto" and reads_parts)
        return [
            {"role": role, "content": [{"type": "text", "text": said}] if in_parts else said}
            for role, said in turns.items()
        ]

    def _as_chat(self, text: Text) -> str:
        problem = f"{self.files.source} sends its texts through a chat template, which fails"
        fix = "Save the model again with sentence-transformers."
        with blaming_input(problem, fix, (ValueError, TypeError, TemplateError)):
            options = self.sentence.template_options
            return self.processor.apply_chat_template(self._messages(text), tokenize=False, **options)

    def _suffix(self, text: Text) -> list[int]:
        """The tokens that the template puts after the last text: those that two different chats end in."""
        if not self.sentence.keeps_suffix:
            return []
        chats = (self._as_chat(Text(it, it if text.second else None)) for it in ("0", "1 2 3 4"))
        one, other = (self.processor(chat, **self._options).input_ids[::-1] for chat in chats)
        differing = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
        return one[: next(differing, 0)][::-1]


def _lower_case(tokenizer: Any) -> bool:
    """Make it put every text in lower case first. False if it does so already."""
    if not tokenizer.is_fast:
        if tokenizer.tokenize("The TRAIN") == tokenizer.tokenize("the train"):
            return False
        raise BadInput(
            f"The model sets do_lower_case, which the files of a {type(tokenizer).__name__} cannot hold. "
            "Save the tokenizer with do_lower_case=True, or lower the texts in --preprocess."
        )
    backend = tokenizer.backend_tokenizer
    own = [backend.normalizer] if backend.normalizer else []
    if own and own[0].normalize_str("TRAIN") == own[0].normalize_str("train"):
        return False
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return True


def _quoted(value: object) -> str:
    """As both Python and JavaScript read it. A backtick could end the card's block of code."""
    return json.dumps(value, ensure_ascii=False).replace("`", "\\u0060")


def _as_keywords(options: dict[str, Any]) -> str:
    written = {name: _quoted(it) if isinstance(it, str) else repr(it) for name, it in options.items()}
    return ", ".join(f"{name}={value}" for name, value in written.items())
