"""The tokens that a speech model generates, compared as words."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import PrivateAttr

from onnxship.gate.cases import Tensors
from onnxship.gate.measures.transcripts import WordErrors, plain_words


class SpokenWords(WordErrors):
    """Case and punctuation are left out, as word error is usually counted."""

    kind: Literal["spoken-words"] = "spoken-words"
    output: str = "transcript"
    _tokenizer: Any = PrivateAttr(None)

    def with_tokenizer(self, path: Path) -> Self:
        from tokenizers import Tokenizer

        live = self.model_copy()
        live._tokenizer = Tokenizer.from_file(str(path))
        return live

    def decode(self, answer: Tensors) -> list[str]:
        return plain_words(" ".join(self._tokenizer.decode_batch(answer[self.output].tolist())))
