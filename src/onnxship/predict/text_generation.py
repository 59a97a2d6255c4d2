"""Text from text: a continuation, a chat's next turn, a translation or a summary."""

from collections.abc import Mapping
from typing import Any, ClassVar

from onnxship.predict.base import InputError
from onnxship.predict.generation import Generator
from onnxship.predict.tensors import Tensors
from onnxship.predict.text import token_rows


class TextGenerator(Generator):
    """Takes a text or a chat's messages, and gives what the model writes next."""

    example: ClassVar[Any] = "The train from Lisbon was"

    def is_one(self, inputs: Any) -> bool:
        return not isinstance(inputs, list) or _is_chat(inputs)

    def encode(self, given: Any) -> Tensors:
        """A decoder's prompt is never cut, since its end holds the question."""
        if _is_chat(given):
            if not getattr(self.tokenizer, "chat_template", None):
                raise InputError("This model has no chat template. Give it a text.")
            chat = self.tokenizer.apply_chat_template(given, tokenize=False, add_generation_prompt=True)
            tokens = self.tokenizer(chat, add_special_tokens=False)
        elif isinstance(given, str):
            tokens = self.tokenize(given, truncation=bool(self.decoding.encoder))
        else:
            raise InputError('Give a text, or a chat such as [{"role": "user", "content": "Hello"}].')
        if not tokens["input_ids"]:
            raise InputError(
                "A text gives no token, and so the model has nothing to go on from. Leave it out."
            )
        return token_rows([tokens], self.tokens)


def _is_chat(given: Any) -> bool:
    return (
        isinstance(given, list)
        and bool(given)
        and all(isinstance(it, Mapping) and "role" in it for it in given)
    )
