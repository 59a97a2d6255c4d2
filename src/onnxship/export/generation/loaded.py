"""A loaded model that generates: its modules, and how they work together."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any, NamedTuple, cast
from unittest import mock

import numpy as np
import torch

from onnxship.core.tensors import EMBEDDINGS, MASK, PAST, Array, Model, Tensors, is_encoder_cache, present_of
from onnxship.export.generation.modules import (
    CacheLayout,
    Decoder,
    Encoder,
    NativeStream,
    VisionEncoder,
    flat_features,
    takes,
)
from onnxship.export.loading import load_model, trusted_outputs
from onnxship.export.network import answer, as_torch, token_embeddings
from onnxship.export.record import Axes
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.selection import Selection
from onnxship.predict.decoding import Decoding, Feed, Rules, context_of, with_embeddings

TRACED_PAST, TRACED_KNOWN_STATES = 5, 4


class Start(NamedTuple):
    """A batch before its first generated token."""

    source: Tensors
    """The encoder's inputs."""
    context: Tensors
    """What the decoder takes of the encoder's outputs."""
    prompt: Array
    mask: Array
    new_stream: Callable[[], Feed]
    """The original model, ready for the prompt."""


class GeneratingModel:
    """The layout of its cache is learnt from one small batch, so that no architecture needs a table."""

    def __init__(self, task: HubTask, selection: Selection | None = None) -> None:
        """Without a `selection` the model is only to be timed, and its weights are not checked again."""
        model, unfilled = load_model(task)
        self.task, self.head, self.model = task, cast(Generative, task.head), model
        reader, has_encoder = task.reader, self.head.has_encoder
        samples = selection.held_out if selection else [task.read(next(reader.builtin_rows()))]
        self.source = reader.encode([reader.of_length(samples, it) for it in reader.lengths.traced]).tensors
        tokens = np.ones((2, 3), np.int64)
        if selection:
            example = self.source | {"decoder_input_ids": tokens} if has_encoder else self.source
            trusted_outputs(model, example, task, unfilled)
        self.encoder: Any = Encoder(model) if has_encoder else None
        self.embedder: Any = None
        self.context: Tensors = {}
        self.prompt: list[int] = []
        """What the decoder behind an encoder starts from."""
        self._takes_mask = True
        if has_encoder:
            # An encoder that returns a mask of its own is fed none: no consumer hands that to the decoder.
            self._takes_mask = MASK not in self.source or not answer(model.get_encoder(), self.source, [MASK])
            start = self.start(self.source)
            self.source, self.context, self.prompt = start.source, start.context, start.prompt[0].tolist()

        stream = NativeStream(model, self.context)
        stream(tokens, tokens)
        layout, name = CacheLayout(stream.cache, model), task.settings.name
        self.decoding = Decoding(
            encoder=f"encoder_{name}" if has_encoder else None,
            decoder=f"decoder_{name}_merged" if has_encoder else name,
            cache=layout.shapes,
            rules=Rules.of(model.generation_config),
            speech=self.head.speech(model),
        )
        self.head.learn(attention_window=layout.window, takes_mask=self._takes_mask)
        self.decoder = Decoder(model, layout)
        self.presents = list(map(present_of, layout.shapes))

    def start(self, tensors: Tensors) -> Start:
        if not self.head.has_encoder:
            return Start({}, {}, tensors["input_ids"], tensors[MASK], partial(NativeStream, self.model, {}))
        tensors = {name: array for name, array in tensors.items() if name != MASK or self._takes_mask}
        context = self.context_of(tensors)
        new_stream = partial(NativeStream, self.model, context)
        prompt = self.head.prompt(self.model, new_stream, len(context["encoder_hidden_states"]))
        return Start(tensors, context, prompt, np.ones_like(prompt), new_stream)

    def encode(self, source: Tensors) -> Tensors:
        return answer(self.encoder, source, [self.encoder.output])

    def context_of(self, source: Tensors) -> Tensors:
        return context_of(source, self.encode(source)["last_hidden_state"])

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
                stream = NativeStream(self.model, {name: inputs[name] for name in self.context})
            unchanged = {present_of(name): inputs[name] for name in self.decoding.cache}
            return {"logits": stream(tokens, mask[:, -tokens.shape[1] :], 1), **unchanged}

        return step

    def decoder_inputs(self, inputs: Tensors) -> Tensors:
        """The inputs that the decoder graph has, in its order."""
        own = ["attention_mask", "position_ids"] if takes(self.model, "position_ids") else ["attention_mask"]
        names = ["input_ids", *(self.context or own), *self.decoding.cache]
        return {name: inputs[name] for name in names}

    def decoder_example(self) -> Tensors:
        """Every length differs from the others, and is above 1, so that the tracer fixes none."""
        tokens, mask = np.ones((2, 3), np.int64), np.ones((2, 3 + TRACED_PAST), np.int64)
        past = {}
        for name, shape in self.decoding.cache.items():
            length = TRACED_KNOWN_STATES if is_encoder_cache(name) else TRACED_PAST
            past[name] = np.zeros((2, *(size or length for size in shape)), np.float32)
        own = {"input_ids": tokens, "attention_mask": mask, "position_ids": tokens.cumsum(axis=1)}
        return self.decoder_inputs(own | self.context | past)

    def decoder_axes(self) -> Axes:
        side = "decoder_" if self.context else ""
        new, past, total = (f"{when}{side}sequence_length" for when in ("", "past_", "total_"))
        lengths = {"input_ids": new, EMBEDDINGS: new, "position_ids": new, "logits": new, MASK: total}
        lengths |= dict.fromkeys(self.context, "encoder_sequence_length")
        if len({array.shape[1] for array in self.context.values()}) > 1:  # A mask over samples, not frames.
            lengths["encoder_hidden_states"] = "encoder_state_length"
        axes = {name: {0: "batch_size", 1: length} for name, length in lengths.items()}
        for name in self.decoding.cache:
            axes[name], axes[present_of(name)] = {0: "batch_size"}, {0: "batch_size"}
            if name.startswith(PAST):
                of_encoder = is_encoder_cache(name)
                axes[name][2] = "past_encoder_sequence_length" if of_encoder else past
                axes[present_of(name)][2] = "new_encoder_sequence_length" if of_encoder else total
        return axes


class SeeingModel(GeneratingModel):
    """A vision-language model, as a vision encoder, the token embeddings, and the decoder."""

    def __init__(self, task: HubTask, selection: Selection | None = None) -> None:
        super().__init__(task, selection)
        self.source = self._pictures_in(self.source)
        self.encoder = VisionEncoder(self.model, self.source)
        self.embedder = token_embeddings(self.model.get_input_embeddings(), EMBEDDINGS)
        own = "" if task.settings.name == "model" else f"_{task.settings.name}"
        self.decoding = replace(
            self.decoding,
            encoder=f"vision_encoder{own}",
            embedder=f"embed_tokens{own}",
            decoder=f"decoder_{task.settings.name}_merged",
            image_token=self.model.config.image_token_id,
        )

    @torch.no_grad()
    def start(self, tensors: Tensors) -> Start:
        """The original model gets all that the processor gave, and looks at the pictures only once."""
        source = self._pictures_in(tensors)
        seen = self.model.base_model.get_image_features(**as_torch(source), return_dict=True)
        beside = {name: array for name, array in tensors.items() if name not in ("input_ids", MASK)}
        as_seen = mock.patch.object(self.model.base_model, "get_image_features", mock.Mock(return_value=seen))

        def new_stream() -> Feed:
            return as_seen(NativeStream(self.model, beside).__call__)

        context = {VisionEncoder.output: flat_features(seen).numpy()}
        return Start(source, context, tensors["input_ids"], tensors[MASK], new_stream)

    def embed(self, inputs: Tensors) -> Tensors:
        return answer(self.embedder, {"input_ids": inputs["input_ids"]}, [EMBEDDINGS])

    def with_own_cache(self, name: str) -> Model:
        return self.embed if name == self.decoding.embedder else super().with_own_cache(name)

    def decoder_inputs(self, inputs: Tensors) -> Tensors:
        embedded = with_embeddings(inputs, self.embed, self.decoding)
        own = super().decoder_inputs(inputs)
        del own["input_ids"]
        return {EMBEDDINGS: embedded[EMBEDDINGS]} | own

    def _pictures_in(self, tensors: Tensors) -> Tensors:
        taken = signature(self.model.get_image_features).parameters
        return {name: array for name, array in tensors.items() if name in taken}
