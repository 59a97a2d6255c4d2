"""A loaded model that generates: its two modules, and how they work together."""

from typing import Any

import numpy as np

from onnxship.core.tensors import Model, Tensors, present_of
from onnxship.export.generation.cache import CacheLayout
from onnxship.export.generation.modules import Decoder, Encoder, NativeStream, takes
from onnxship.export.loading import load_model, trusted_outputs
from onnxship.export.network import answer
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.generation.decoding import Decoding, context_in, context_of
from onnxship.pipelines.generation.rules import Rules
from onnxship.pipelines.selection import Selection


class GeneratingModel:
    """The layout of its cache is learnt from one small batch, so that no architecture needs a table."""

    def __init__(self, task: Generative[Any], selection: Selection | None = None) -> None:
        """Without a `selection` the model is only to be timed, and its weights are not checked again."""
        model, unfilled = load_model(task)
        self.model, has_encoder = model, task.has_encoder
        samples = selection.held_out if selection else [task.read(next(task.builtin_rows()))]
        self.source = task.encode([task.of_length(samples, length) for length in task.lengths.traced]).tensors
        tokens = np.ones((2, 3), np.int64)
        if selection:
            example = self.source | {"decoder_input_ids": tokens} if has_encoder else self.source
            trusted_outputs(model, example, task, unfilled)
        self.encoder, self.context = Encoder(model) if has_encoder else None, {}
        if has_encoder:
            self.context = context_of(self.source, self.encode(self.source)["last_hidden_state"])
            task.example_prompt = task.prompt(model, lambda: NativeStream(model, self.context), 2)[0].tolist()

        stream = NativeStream(model, self.context)
        stream(tokens, tokens)
        layout, name = CacheLayout(stream.cache, model), task.settings.name
        self.decoding = Decoding(
            encoder=f"encoder_{name}" if has_encoder else None,
            decoder=f"decoder_{name}_merged" if has_encoder else name,
            cache=layout.shapes,
            rules=Rules.of(model.generation_config),
        )
        task.attention_window = layout.window
        self.decoder = Decoder(model, layout)
        self.presents = list(map(present_of, layout.shapes))

    def encode(self, source: Tensors) -> Tensors:
        assert self.encoder
        return answer(self.encoder, source, ["last_hidden_state"])

    def decode(self, inputs: Tensors) -> Tensors:
        return answer(self.decoder, self.decoder_inputs(inputs), ["logits", *self.presents])

    def with_own_cache(self, name: str) -> Model:
        """For timing: the original model behind the graph's interface, with the cache that it makes."""
        if name != self.decoding.decoder:
            return self.encode
        stream = NativeStream(self.model, {})

        def step(inputs: Tensors) -> Tensors:
            nonlocal stream
            tokens, mask = inputs["input_ids"], inputs["attention_mask"]
            if tokens.shape == mask.shape:
                stream = NativeStream(self.model, context_in(inputs))
            unchanged = {present_of(name): inputs[name] for name in self.decoding.cache}
            return {"logits": stream(tokens, mask[:, -tokens.shape[1] :], 1), **unchanged}

        return step

    def decoder_inputs(self, inputs: Tensors) -> Tensors:
        """The inputs that the decoder graph has, in its order."""
        own = ["attention_mask", "position_ids"] if takes(self.model, "position_ids") else ["attention_mask"]
        names = ["input_ids", *(self.context if self.encoder else own), *self.decoding.cache]
        return {name: inputs[name] for name in names}
