"""Texts and pairs of texts through the checkpoint's tokenizer, up to a limit on their length."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from inspect import signature
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.model_files import TOKENIZER_FILES, WITHOUT_A_LIMIT, matching, read_json, update_json
from onnxship.core.tensors import MASK, Array
from onnxship.data import builtin
from onnxship.data.row import Row
from onnxship.pipelines.base.reader import Encoded, Lengths, Reader, Sample
from onnxship.predict.base import Predictor
from onnxship.predict.text import TextModel

# Attention's memory grows with the square of the length, so testing further is the user's call.
LONGEST_TESTED = 2048
STATIC_BY_DEFAULT = 128
ASSUMED_LENGTH = 512
POSITIONS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_encoder_position_embeddings")
BESIDE_THE_TEXT = ("bbox", "xpath_tags_seq", "visual_embeds")
"""A model that takes one of these also runs without it, and then answers wrongly."""
LONG_TOKENS, FEWEST_LONG, MOST_LONG = 4096, 2, 16
EXAMPLE_TEXT = TextModel.example
QUERY, PASSAGE = "When does the train leave?", "The train to Lisbon leaves at noon."
TOO_LONG = "a text that is too long"
ODD_TEXT = " The CAFÉ in São Paulo isn't far,  3.5 km ( 東京 ) \N{TRAIN} .\nShe does n't know\tit 's ﬁne ! "


class Text(NamedTuple):
    first: str
    second: str | None = None
    length: int | None = None
    """Cut at this many tokens, on purpose."""

    @property
    def raw(self) -> dict[str, str]:
        """The texts by the names of their columns."""
        return {"text": self.first} | ({"text_pair": self.second} if self.second else {})


class TextReader(Reader[Text]):
    modality = "text"
    auto_processor = "AutoTokenizer"
    columns: tuple[str, ...] = ("text",)
    input_axes: tuple[str, ...] = ("sequence_length",)
    takes_pairs = False
    needs_more_rows = False
    """True where a row has one answer, so that among few a single close call would miss a limit of 98%."""
    gives: tuple[str, ...] = ()
    """Those of `BESIDE_THE_TEXT` that it makes."""
    predictor: type[Predictor] = TextModel
    _reserved_positions = 0

    def builtin_rows(self) -> Iterator[Row]:
        return (Row(values, builtin.WHERE) for values in self.rows_of(builtin.sentences()))

    def more_builtin_rows(self) -> Iterator[Row]:
        sentences = builtin.more_sentences() if self.needs_more_rows else []
        return (Row(values, builtin.WHERE) for values in self.rows_of(sentences))

    def rows_of(self, sentences: list[str]) -> Iterator[dict[str, Any]]:
        """The values of the built-in rows."""
        return ({"text": text} for text in sentences)

    def read(self, row: Row) -> Text:
        return Text(row.text("text"))

    def check_files(self, names: Collection[str]) -> None:
        if not matching(names, TOKENIZER_FILES):
            self._check_vocabulary(has_files="tokenizer_config.json" in names)
        self._check_max_length()

    def inspect(self, model: Any, task: str) -> None:
        taken = signature(model.forward).parameters.keys() - self.gives
        if lacking := taken.intersection(BESIDE_THE_TEXT):
            raise BadInput(
                f"{type(model).__name__} also reads {min(lacking)}, which {task} does not give it. "
                "Ship it as your own network, with --factory."
            )
        if not self.files.preprocess:
            self._check_vocabulary()
            self._check_table(model)
        for name, module in model.named_modules():
            if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
                self._reserved_positions = module.padding_idx + 1
        self._check_max_length()

    @property
    def stated_length(self) -> int | None:
        """Where the checkpoint's tokenizer cuts a text."""
        return None if self.files.preprocess else shortest(self.processor.model_max_length)

    @property
    def trained_length(self) -> int:
        return shortest(self._positions, self.stated_length) or ASSUMED_LENGTH

    @property
    def max_length(self) -> int | None:
        if self.settings.max_length or self.settings.fixed_shapes:
            return self.tested_length
        return shortest(self._reach, self.stated_length)

    @property
    def tested_length(self) -> int:
        most = STATIC_BY_DEFAULT if self.settings.fixed_shapes else LONGEST_TESTED
        return self.settings.max_length or min(self.trained_length, most)

    @property
    def padded_length(self) -> int | None:
        """The one length that the target takes. None if a batch is padded only to its longest text."""
        return self.tested_length if self.settings.fixed_shapes else None

    @property
    def fewest_tokens(self) -> int:
        return self.processor.num_special_tokens_to_add(pair=False) + 1

    @property
    def lengths(self) -> Lengths:
        fewest, most = 3 if self.files.preprocess else self.fewest_tokens, self.tested_length
        return Lengths(fewest, (min(13, most - 1), min(9, most - 2)), min(128, most), most)

    @property
    def long_inputs(self) -> int:
        return int(np.clip(LONG_TOKENS // self.tested_length, FEWEST_LONG, MOST_LONG))

    @property
    def untested(self) -> list[str]:
        return [f"texts of more than {self.tested_length} tokens"]

    def of_length(self, samples: Sequence[Sample[Text]], length: int) -> Sample[Text]:
        words = [word for sample in samples for word in sample.input.first.split()] or ["a"]
        second = [word for sample in samples for word in (sample.input.second or "").split()] or words[::-1]
        first_text, second_text = (" ".join(islice(cycle(some), length)) for some in (words, second))
        paired = self.takes_pairs and length > self.processor.num_special_tokens_to_add(pair=True) + 1
        return Sample(Text(first_text, second_text if paired else None, length), f"A text of {length} tokens")

    def tokenize(self, text: Text, **options: Any) -> Any:
        limit = text.length or self.tested_length
        return self.processor(text.first, text.second, truncation=True, max_length=limit, **options)

    def encode(self, samples: Sequence[Sample[Text]]) -> Encoded:
        rows = [dict(self.tokenize(sample.input)) for sample in samples]
        return self.pad(rows, cut=any(map(self.was_cut, samples, rows)))

    def was_cut(self, sample: Sample[Text], row: dict[str, list[int]]) -> bool:
        """Whether the text goes on after the tokens in `row`, and was not cut on purpose."""
        text, most = sample.input, self.tested_length
        is_full = not text.length and len(row["input_ids"]) == most
        return is_full and len(self.tokenize(text._replace(length=most + 1)).input_ids) > most

    def pad(self, rows: list[dict[str, list[int]]], *, cut: bool) -> Encoded:
        if self.processor.pad_token is None:
            if (pad_id := self.config.get("pad_token_id")) is None:
                raise BadInput(
                    "Neither the tokenizer nor config.json has a padding token, so texts cannot be batched. "
                    "Set tokenizer.pad_token and model.config.pad_token_id, and save both again."
                )
            self.processor.pad_token = self.processor.convert_ids_to_tokens(pad_id)
        fixed = {"padding": "max_length", "max_length": self.padded_length} if self.padded_length else {}
        padded = self.processor.pad(rows, **fixed, return_attention_mask=True, return_tensors="np")
        tensors = {name: array.astype(np.int64) for name, array in padded.items()}
        return Encoded(tensors, [len(row["input_ids"]) for row in rows], cut)

    def real_positions(self, batch: Encoded, output: Array) -> Array | None:
        return batch.tensors[MASK].astype(bool) if output.ndim > 2 else batch.real

    def as_given(self, sample: Sample[Text]) -> Any:
        text = sample.input
        return dict(zip(self.columns, text, strict=False)) if text.second and self.takes_pairs else text.first

    def awkward_inputs(self) -> dict[str, Any]:
        return {what: self.as_given(Sample(text, "")) for what, text in self.awkward_texts().items()}

    def awkward_texts(self) -> dict[str, Text]:
        texts = {"an empty text": Text(""), "a text of rare characters": Text(ODD_TEXT)}
        if self.max_length == self.tested_length:
            words = islice(cycle(" ".join(builtin.sentences()).split()), self.tested_length + 1)
            texts[TOO_LONG] = Text(" ".join(words))
        return texts

    def save_files(self, folder: Path) -> None:
        complete_tokenizer_files(self.processor, folder, self.max_length, always_cuts=True)

    @property
    def _reader_config(self) -> dict[str, Any]:
        """Of a model with several parts, the one that reads the text."""
        parts = (self.config.get(name) for name in ("text_config", "encoder"))
        return next((part for part in parts if isinstance(part, dict)), self.config)

    @property
    def _positions(self) -> int | None:
        table = next(filter(None, map(self._reader_config.get, POSITIONS)), None)
        return table - self._reserved_positions if isinstance(table, int) and table > 0 else None

    @property
    def _reach(self) -> int | None:
        """The most tokens that the model can take, which is not always the config's number of positions."""
        config, positions = self.config, self._positions
        # T5 and DeBERTa have no table of positions, and so no last one, whatever their configs say.
        like_t5 = "relative_attention_num_buckets" in config and "max_position_embeddings" not in config
        if like_t5 or config.get("position_biased_input") is False or not positions:
            return None
        # Rotary positions go on beyond that number, unless they are scaled anew there, as no graph can do.
        rotary = [it for name, it in self._reader_config.items() if name.startswith("rope_") and it]
        goes_on = rotary and "dynamic" not in str(rotary)
        return max(positions, self.stated_length or 0) if goes_on else positions

    def _check_max_length(self) -> None:
        wanted, positions = self.settings.max_length or 0, self._positions
        if positions and wanted > positions and wanted > (self._reach or wanted):
            raise BadInput(
                f"--max-length {wanted} is beyond the model's {positions} positions. Use {positions} or less."
            )

    def _check_vocabulary(self, *, has_files: bool = True) -> None:
        """Without its vocabulary file, transformers builds a tokenizer that knows only the special tokens."""
        if not (has_files and set(self.processor.get_vocab()) - set(self.processor.get_added_vocab())):
            raise BadInput(
                f"{self.files.source} has no tokenizer vocabulary (tokenizer.json, vocab.txt or the like). "
                "Name it with --processor, or save it there with tokenizer.save_pretrained()."
            )

    def _check_table(self, model: Any) -> None:
        table = None
        if "vocab_size" in self.config:
            with suppress(NotImplementedError):
                table = getattr(model.get_input_embeddings(), "num_embeddings", None)
        if table is not None and (tokens := max(self.processor.get_vocab().values()) + 1) > table:
            raise BadInput(
                f"The tokenizer has {tokens} tokens, but the model's embedding table has {table} rows. "
                "Use the tokenizer it was trained with, or call resize_token_embeddings() before saving."
            )


class PairReader(TextReader):
    """Two texts that the model takes together."""

    columns = ("text", "text_pair")
    takes_pairs = True

    def rows_of(self, sentences: list[str]) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, pair, strict=True)) for pair in pairwise(sentences))

    def read(self, row: Row) -> Text:
        first, second = map(row.text, self.columns)
        return Text(first, second)

    @property
    def example_input(self) -> Any:
        return self.as_given(Sample(Text(QUERY, PASSAGE), ""))

    def awkward_texts(self) -> dict[str, Text]:
        return {what: Text(EXAMPLE_TEXT, it.first or " ") for what, it in super().awkward_texts().items()}


def shortest(*limits: int | None) -> int | None:
    """transformers writes 1e30 for a tokenizer without a limit."""
    return min((int(limit) for limit in limits if limit and 0 < limit < WITHOUT_A_LIMIT), default=None)


def complete_tokenizer_files(
    tokenizer: Any, folder: Path, max_length: int | None, *, always_cuts: bool
) -> None:
    """Make the tokenizer's files say the same to every library. transformers 5 writes fewer than they read.

    Each cuts texts where another file says. transformers.js goes by tokenizer_config.json, when it is asked
    to cut. The tokenizers library goes by tokenizer.json, and cuts without being asked if `always_cuts`.
    """
    path, special = folder / "tokenizer_config.json", tokenizer.special_tokens_map
    config = special | read_json(path) | {"model_max_length": max_length or WITHOUT_A_LIMIT}
    if "max_length" in config:
        config["max_length"] = config["model_max_length"]
    if tokenizer.truncation_side != "right":
        config["truncation_side"] = tokenizer.truncation_side
    if isinstance(tokenizer.chat_template, str):
        config["chat_template"] = tokenizer.chat_template
    update_json(path, config)
    if not (path := folder / "special_tokens_map.json").exists():
        update_json(path, special)
    if not tokenizer.is_fast:
        return
    # The checkpoint's own file is kept, but for the lengths that the last call before saving left in it.
    if not (path := folder / "tokenizer.json").exists():
        tokenizer.backend_tokenizer.save(str(path))
    cut = {"direction": tokenizer.truncation_side.title(), "strategy": "LongestFirst", "stride": 0}
    changes = {"truncation": cut | {"max_length": max_length} if max_length and always_cuts else None}
    if padding := read_json(path).get("padding"):
        changes["padding"] = padding | {"strategy": "BatchLongest"}
    update_json(path, changes)
