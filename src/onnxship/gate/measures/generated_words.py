"""The tokens that a model writes for a sound or a picture, compared as words."""

from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr

from onnxship.core.tensors import Tensors
from onnxship.gate.measures.base import Counts, Measure
from onnxship.gate.measures.transcripts import WordErrors, plain_words

TRANSCRIPT = "transcript"
WORDS_A_CHANGE = 2
"""A changed token spoils its own word, and leads the decoder astray for about one more."""


class GeneratedWords(WordErrors):
    """Case and punctuation are left out, as word error is usually counted."""

    output: str = TRANSCRIPT
    _tokenizer: Any = PrivateAttr(None)

    def with_companions(self, folder: Path) -> Self:
        from tokenizers import Tokenizer

        live = self.model_copy()
        live._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        return live

    def for_made_up_answers(self) -> Measure:
        made_up = ChangedTokens()
        made_up._tokenizer = self._tokenizer
        return made_up

    def decode(self, answer: Tensors) -> list[str]:
        return plain_words(" ".join(self._tokenizer.decode_batch(answer[TRANSCRIPT].tolist())))


class ChangedTokens(GeneratedWords):
    """The word errors to expect, told from the scores along PyTorch's transcript.

    Unlike a transcript, those can be magnified, which a forecast on few clips depends on.
    """

    output: str = "log_probs"

    def observe(self, expected: Tensors, actual: Tensors, truth: Any) -> Counts:
        theirs, ours = (answer[self.output][..., :-1].argmax(axis=-1) for answer in (expected, actual))
        return WORDS_A_CHANGE * int((theirs != ours).sum()), len(self.decode(expected))
