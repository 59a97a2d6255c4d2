"""Vectors for texts."""

from typing import Any

from onnxship.predict.prompts import PromptedModel
from onnxship.predict.tensors import Array


class TextEmbedder(PromptedModel):
    """Takes a text, and gives its vector or, if the model pools nothing, a vector for each token."""

    def predict(
        self, inputs: list[Any], *, prompt_name: str | None = None, prompt: str | None = None
    ) -> list[Array]:
        if prompt is None and prompt_name is not None:
            prompt = self.prompt_named(prompt_name)
        rows = self.run([self.encode(given, prompt) for given in inputs])
        return [row[self.settings["output"]][0] for row in rows]
