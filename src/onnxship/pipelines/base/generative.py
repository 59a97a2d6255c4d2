"""What the tasks that generate share."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.tensors import Array
from onnxship.gate.measures.base import Measure
from onnxship.gate.measures.next_tokens import NextTokens
from onnxship.pipelines.base.hub_task import Encoded, HubTask, Input, TaskSettings
from onnxship.pipelines.generation.decoding import Feed
from onnxship.pipelines.generation.rules import Speech
from onnxship.settings.records import UserFiles


class Generative(HubTask[Input]):
    """In the card's example, `usage_input` makes `source` for an encoder, and otherwise `tokens` too."""

    head = ()
    has_encoder: ClassVar[bool] = True
    transcribes: ClassVar[bool] = False
    sees_pictures: ClassVar[bool] = False
    """Whether a vision encoder's features stand in the prompt, in the place of some of its tokens."""
    # The export fills these in, from the loaded model.
    attention_window = 0
    takes_mask = True
    """False if the encoder would turn its mask into another, which no consumer hands to the decoder."""
    example_prompt: Sequence[int] = ()
    picture_inputs: Collection[str] = ()
    generation_config: Any = None
    usage_output = (
        "print(transformers.AutoTokenizer.from_pretrained(folder).decode(tokens, skip_special_tokens=True))"
    )

    def __init__(self, files: UserFiles, settings: TaskSettings) -> None:
        super().__init__(files, settings)
        if settings.target.fixed_shapes or files.preprocess:
            option = "--preprocess" if files.preprocess else f"--target {settings.target.name}"
            raise BadInput(
                f"{option} does not apply to a model that generates, whose cache grows. Leave it out."
            )

    @property
    def measure(self) -> Measure:
        return NextTokens(on_own_output=self.has_encoder or self.sees_pictures)

    @property
    def most_new_tokens(self) -> int:
        return min(48, (self.config.get("max_position_embeddings") or 512) // 2)

    def inspect(self, model: Any) -> None:
        if model.config.is_encoder_decoder != self.has_encoder:
            raise BadInput(
                f"{type(model).__name__} is {'no' if self.has_encoder else 'an'} encoder-decoder, so "
                f"{self.name} does not fit it. To ship a decoder for text alone, pass --task text-generation."
            )
        self.generation_config = model.generation_config
        super().inspect(model)

    def save_processor(self, folder: Path) -> None:
        super().save_processor(folder)
        if not (path := folder / "generation_config.json").exists():
            self.generation_config.to_json_file(path)

    def prompt(self, model: Any, new_stream: Callable[[], Feed], rows: int) -> Array:
        """The tokens that the decoder of an encoder-decoder starts from."""
        settings = model.generation_config
        starts = (
            settings.decoder_start_token_id,
            self.config.get("decoder_start_token_id"),
            settings.bos_token_id,
        )
        start = next((token for token in starts if token is not None), None)
        if start is None:
            raise BadInput(
                f"{self.files.source} has no decoder_start_token_id. Set it in generation_config.json."
            )
        forced = settings.forced_bos_token_id
        return np.tile([start] if forced is None else [start, forced], (rows, 1))

    def speech(self, model: Any) -> Speech | None:
        return None

    def seconds_of(self, batch: Encoded) -> float:
        return 0
