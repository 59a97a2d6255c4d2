"""Generating greedily, by the rules of the model's generation config."""

from typing import Any

import numpy as np

from onnxship.predict.base import InputError
from onnxship.predict.decoding import Decoding, Stream, with_embeddings
from onnxship.predict.tensors import Array, Tensors
from onnxship.predict.tokenizer import WithTokenizer


class Generator(WithTokenizer):
    """`encode` gives the encoder's inputs or, where the decoder reads the prompt itself, its `input_ids`."""

    def prepare(self) -> None:
        super().prepare()
        self.decoding = Decoding.of(self.settings["decoding"])

    def predict(self, inputs: list[Any], *, max_new_tokens: int | None = None) -> list[dict[str, Any]]:
        return [{"generated_text": self.text_of(self.generate(it, max_new_tokens)[1])} for it in inputs]

    def generate(self, given: Any, max_new_tokens: int | None = None) -> tuple[list[int], list[int]]:
        """The decoder's prompt, and the tokens that it writes after that."""
        source = self.encode(given)
        context = self.context_of(source)
        prompt = self.prompt_for(source, context)
        return prompt[0].tolist(), self.continued(prompt, context, max_new_tokens)

    def prompt_for(self, source: Tensors, context: Tensors) -> Array:
        return np.array([self.settings["prompt"]]) if self.settings["prompt"] else source["input_ids"]

    def context_of(self, source: Tensors) -> Tensors:
        name = self.decoding.encoder
        return self.decoding.context(source, self.graphs[name](source)) if name else {}

    def continued(self, prompt: Array, context: Tensors, most: int | None) -> list[int]:
        steps = self.decoding.greedy(self.stream(context), prompt, np.ones_like(prompt))
        return self.decoding.until_end(steps, self.room_after(prompt, most))[0].tolist()

    def stream(self, context: Tensors) -> Stream:
        return Stream(self._decode, self.decoding, context)

    def room_after(self, prompt: Array, most: int | None) -> int:
        """How many tokens may be written: as many as were asked for, while the decoder has positions."""
        most = self.settings["max_new_tokens"] if most is None else most
        if most < 1:
            raise InputError("max_new_tokens must be 1 or more.")
        if (positions := self.settings["positions"]) and prompt.shape[1] >= positions:
            raise InputError(f"A prompt has {prompt.shape[1]} tokens. The model takes {positions}: cut it.")
        return min(most, positions - prompt.shape[1]) if positions else most

    def text_of(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def _decode(self, inputs: Tensors) -> Tensors:
        if self.decoding.embedder:
            inputs = with_embeddings(inputs, self.graphs[self.decoding.embedder], self.decoding)
        return self.graphs[self.decoding.decoder](inputs)
