"""What the encoder-decoders share that write down a sound or a picture. They are judged by their words."""

from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Any

from onnxship.core.errors import BadInput
from onnxship.core.model_files import TOKENIZER_FILES, matching
from onnxship.gate.measures.generated_words import GeneratedWords
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.hub_task import Input

MOST_NEW_TOKENS = 200


class Transcribing(Generative[Input]):
    transcribes = True
    measure = GeneratedWords()

    @property
    @abstractmethod
    def decoder_positions(self) -> int | None: ...

    @property
    def most_new_tokens(self) -> int:
        return min(MOST_NEW_TOKENS, (self.decoder_positions or 2 * MOST_NEW_TOKENS) // 2)

    def check_files(self, names: Collection[str]) -> None:
        super().check_files(names)  # type: ignore[safe-super]
        if not matching(names, TOKENIZER_FILES):
            raise BadInput(
                f"{self.files.source} has no tokenizer, so its tokens cannot be turned into text. "
                "Name it with --processor, or save it there with processor.save_pretrained()."
            )

    def save_processor(self, folder: Path) -> None:
        """The gate reads the words with tokenizer.json, as transformers.js does."""
        super().save_processor(folder)
        if not (folder / "tokenizer.json").exists():
            from transformers import AutoTokenizer

            AutoTokenizer.from_pretrained(self.folder).backend_tokenizer.save(str(folder / "tokenizer.json"))

    def inspect(self, model: Any) -> None:
        if model.generation_config.eos_token_id is None:
            raise BadInput(
                f"{self.files.source} has no eos_token_id, so its transcripts would never end. "
                "Set it in generation_config.json."
            )
        super().inspect(model)
