"""The heads that generate, and among them those that write down a sound or a picture."""

from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.model_files import ONNX_INTERFACE, TOKENIZER_FILES, matching
from onnxship.core.tensors import Array
from onnxship.data.row import Row
from onnxship.gate.measures.base import Measure
from onnxship.gate.measures.transcripts import GeneratedWords, NextTokens
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.reader import Config, Encoded, Reader, Sample
from onnxship.predict.decoding import Feed, Speech

LONGEST_TRANSCRIPT = 200
USUAL_NEW_TOKENS = 256
"""As in transformers' pipelines."""


class Generative(Head):
    weight_names = ()
    has_encoder: ClassVar[bool] = True
    transcribes: ClassVar[bool] = False
    sees_pictures: ClassVar[bool] = False
    """Whether a vision encoder's features stand in the prompt, in the place of some of its tokens."""

    def __init__(self, reader: Reader[Any]) -> None:
        super().__init__(reader)
        if reader.settings.fixed_shapes or self.files.preprocess:
            option = "--preprocess" if self.files.preprocess else "A --target with fixed shapes"
            raise BadInput(
                f"{option} does not apply to a model that generates, whose cache grows. Leave it out."
            )
        if (self.folder / ONNX_INTERFACE).exists():
            raise BadInput(
                f"{self.files.source} is of a model that generates, and those need their PyTorch checkpoint. "
                "Give that as the source."
            )

    @cached_property
    def measure(self) -> Measure:
        return NextTokens(on_own_output=self.has_encoder or self.sees_pictures)

    @property
    def decoder_positions(self) -> int | None:
        """How many tokens the decoder can take, its prompt among them. None if nothing limits them."""
        if not self.has_encoder:
            return self.reader.max_length
        decoder = self.config.get("decoder") or self.config
        names = (
            "max_target_positions",
            "max_decoder_position_embeddings",
            "max_position_embeddings",
            "n_positions",
        )
        return next(filter(None, map(decoder.get, names)), None)

    @property
    def predict_settings(self) -> dict[str, Any]:
        usual = (self.transcribes and self.decoder_positions) or USUAL_NEW_TOKENS
        most = self._generation_config.max_new_tokens or usual
        return {"positions": self.decoder_positions, "max_new_tokens": most}

    @property
    def most_new_tokens(self) -> int:
        return min(48, (self.config.get("max_position_embeddings") or 512) // 2)

    def inspect(self, model: Any) -> None:
        if model.config.is_encoder_decoder != self.has_encoder:
            raise BadInput(
                f"{type(model).__name__} is {'no' if self.has_encoder else 'an'} encoder-decoder, so "
                f"{self.name} does not fit it. To ship a decoder for text alone, pass --task text-generation."
            )
        self._generation_config = model.generation_config

    def learn(self, *, attention_window: int, takes_mask: bool) -> None:
        """What shows only once the model has run: its widest window, and whether its encoder takes a mask."""

    def save_files(self, folder: Path) -> None:
        if not (path := folder / "generation_config.json").exists():
            self._generation_config.to_json_file(path)

    def prompt(self, model: Any, new_stream: Callable[[], Feed], rows: int) -> Array:
        """The tokens that the decoder of an encoder-decoder starts from."""
        settings = model.generation_config
        in_config = self.config.get("decoder_start_token_id")
        starts = settings.decoder_start_token_id, in_config, settings.bos_token_id
        start = next((token for token in starts if token is not None), None)
        if start is None:
            raise BadInput(
                f"{self.files.source} has no decoder_start_token_id. Set it in generation_config.json."
            )
        forced = settings.forced_bos_token_id
        return np.tile([start] if forced is None else [start, forced], (rows, 1))

    def speech(self, model: Any) -> Speech | None:
        return None


class Transcribing(Generative):
    """It is judged by its words."""

    transcribes = True
    truths = ("text",)
    measure = GeneratedWords()

    @classmethod
    def suits(cls, config: Config) -> bool:
        return bool(config.get("is_encoder_decoder"))

    @property
    def most_new_tokens(self) -> int:
        decoder = self.config.get("decoder", {})
        nested = decoder.get("max_position_embeddings") or decoder.get("n_positions")
        positions = self.config.get("max_target_positions") or nested or 2 * LONGEST_TRANSCRIPT
        return min(LONGEST_TRANSCRIPT, positions // 2)

    def label_of(self, row: Row, given: Any) -> str | None:
        return row.optional_text("text")

    def truth(self, sample: Sample[Any], batch: Encoded) -> Any:
        return None if batch.cut else sample.label

    def check_files(self, names: Collection[str]) -> None:
        if not matching(names, TOKENIZER_FILES):
            raise BadInput(
                f"{self.files.source} has no tokenizer, so its tokens cannot be turned into text. "
                "Name it with --processor, or save it there with processor.save_pretrained()."
            )

    def save_files(self, folder: Path) -> None:
        """The gate reads the words with tokenizer.json, as transformers.js does."""
        super().save_files(folder)
        if not (path := folder / "tokenizer.json").exists():
            from transformers import AutoTokenizer

            AutoTokenizer.from_pretrained(self.folder).backend_tokenizer.save(str(path))

    def inspect(self, model: Any) -> None:
        if model.generation_config.eos_token_id is None:
            raise BadInput(
                f"{self.files.source} has no eos_token_id, so its transcripts would never end. "
                "Set it in generation_config.json."
            )
        super().inspect(model)
