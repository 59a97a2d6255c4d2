"""Texts as sentence-transformers feeds them: behind a prompt, in a chat template, or in lower case."""

import re
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from jinja2 import TemplateError
from tokenizers import normalizers

from onnxship.core.errors import BadInput, blaming_input
from onnxship.core.model_files import update_json
from onnxship.pipelines.base.reader import TaskSettings
from onnxship.pipelines.readers.sentence_folder import SentenceFolder
from onnxship.pipelines.readers.text import Text, TextReader, shortest
from onnxship.predict.prompts import Prompting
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
        self.has_plain_tokenizer = not self.sentence.chat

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

    @cached_property
    def prompting(self) -> Prompting:
        sentence, chat = self.sentence, None
        if sentence.chat:
            form = sentence.chat.get("format", "auto")
            reads_parts = form == "auto" and READS_PARTS.search(str(self.processor.chat_template))
            chat = "parts" if form == "structured" or reads_parts else "text"
        strategy = sentence.call_options.get("truncation")
        return Prompting(
            chat,
            sentence.template_options,
            sentence.keeps_suffix,
            add_special_tokens=sentence.call_options.get("add_special_tokens", True),
            truncation=strategy if strategy in ONE_SIDED else True,
        )

    @property
    def predict_settings(self) -> dict[str, Any]:
        return {"prompting": asdict(self.prompting)} if self.sentence.modules else {}

    def tokenize(self, text: Text, **options: Any) -> Any:
        """Both texts of a pair may be cut here, since the gate makes both long."""
        problem = f"{self.files.source} sends its texts through a chat template, which fails"
        fix = "Save the model again with sentence-transformers."
        with blaming_input(
            problem, fix, (ValueError, TypeError, TemplateError) if self.sentence.chat else ()
        ):
            prompting, length = replace(self.prompting, truncation=True), text.length or self.tested_length
            return prompting.tokenize(self.processor, self.sentence.prompt, *text[:2], length, **options)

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

    @property
    def in_sentence_transformers(self) -> bool:
        """Its ONNX backend runs the modules itself, on the encoder's output, which a head's graph lacks."""
        return bool(self.sentence.modules) and not self.sentence.score_count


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
