"""A transformers model that generates, as modules whose cache is plain tensors."""

import inspect
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from transformers.cache_utils import (
    Cache,
    DummyLayer,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    EncoderDecoderCache,
    LinearAttentionAndFullAttentionLayer,
    LinearAttentionAndSlidingWindowAttentionLayer,
    LinearAttentionLayer,
)
from transformers.modeling_outputs import BaseModelOutput

from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.tensors import (
    IMAGE_FEATURES,
    LOGITS_TO_KEEP,
    PAST,
    Array,
    Tensors,
    is_encoder_cache,
    present_of,
)
from onnxship.export.generation.recurrences import as_scans, has_delta_rule
from onnxship.export.network import OneOutput, as_torch
from onnxship.predict.decoding import positions

STATES = "last_hidden_state"
PARTS = ("key", "value")
TRACED_AS = {
    DynamicLayer: DynamicLayer,
    DynamicSlidingWindowLayer: DynamicLayer,
    LinearAttentionLayer: LinearAttentionLayer,
    LinearAttentionAndFullAttentionLayer: LinearAttentionAndFullAttentionLayer,
    LinearAttentionAndSlidingWindowAttentionLayer: LinearAttentionAndFullAttentionLayer,
    DummyLayer: DummyLayer,
}
"""The kinds of layer that can be exported. One with a window keeps its whole past, and is masked instead."""


@dataclass
class EncoderStates(BaseModelOutput):  # type: ignore[misc]
    attention_mask: Tensor | None = None
    """Some decoders ask for it here. Their encoders are given no mask, and so there is none."""


class Encoder(OneOutput):
    input_axes, output_axes, idle_parameters = ("encoder_sequence_length",), ("encoder_state_length",), 0

    def __init__(self, model: Any) -> None:
        super().__init__(model.get_encoder(), STATES, lambda it, **source: it(**source)[STATES])
        shared = {id(parameter) for parameter in model.get_decoder().parameters()}
        self.own_parameters = sum(p.numel() for p in self.module.parameters() if id(p) not in shared)


class _Projected(Exception):
    pass


class VisionEncoder(nn.Module):
    """It stops at the projector. After that transformers splits the features by picture, in a Python loop."""

    output, input_axes, output_axes = IMAGE_FEATURES, ("num_images", "height", "width"), ("num_tokens",)

    def __init__(self, model: Any, example: Tensors) -> None:
        super().__init__()
        self.module = model.base_model
        outputs: dict[str, Any] = {}
        with ExitStack() as hooks, torch.no_grad():
            for name, child in self.module.named_children():
                hooks.enter_context(
                    child.register_forward_hook(lambda *call, name=name: outputs.update({name: call[2]}))
                )
            features = flat_features(self.module.get_image_features(**as_torch(example)))
        self._projectors = [
            name
            for name, given in outputs.items()
            if isinstance(given, Tensor) and given.ravel().equal(features.ravel())
        ]
        self.own_parameters = sum(
            it.numel() for name in outputs for it in getattr(self.module, name).parameters()
        )
        self.idle_parameters = sum(it.numel() for it in self.parameters()) - self.own_parameters

    def forward(self, **source: Tensor) -> dict[str, Tensor]:
        found = []

        def stop(projector: nn.Module, *inputs: Tensor) -> NoReturn:
            found.append(projector(*inputs).flatten(end_dim=-2))
            raise _Projected

        # Not a hook: torch.export loses its place if an exception passes through a module's call.
        stops = {name: partial(stop, getattr(self.module, name)) for name in self._projectors}
        with mock.patch.dict(vars(self.module), stops), suppress(_Projected):
            found.append(flat_features(self.module.get_image_features(**source)))
        return {IMAGE_FEATURES: found[0]}


def flat_features(output: Any) -> Tensor:
    """A row for each token that stands for a part of a picture."""
    return torch.cat([features.flatten(end_dim=-2) for features in output.pooler_output])


class CacheLayout:
    """transformers' cache as tensors under the names that transformers.js feeds, and back.

    It is learnt from a cache that the model has filled. `side` is "", "decoder." or "encoder.".
    """

    def __init__(self, cache: Any, model: Any) -> None:
        sides = {"": cache}
        if isinstance(cache, EncoderDecoderCache):
            sides = {"decoder.": cache.self_attention_cache, "encoder.": cache.cross_attention_cache}
        layers = [layer for side in sides.values() for layer in getattr(side, "layers", ())]
        odd = sorted({type(layer).__name__ for layer in layers if not _is_plain(layer)})
        if odd or not layers:
            kind = ", ".join(odd) or ("none" if cache is None else type(cache).__name__)
            raise BadInput(
                f"The cache of {type(model).__name__} is neither keys and values nor states of a fixed size "
                f"(it is {kind}), so it cannot be exported, and without it the file would not be what its "
                "name promises. Export the step that you need with --factory."
            )
        own = next(iter(sides.values())).layers
        self._kinds = [TRACED_AS[type(layer)] for layer in own]
        self._counts = [getattr(layer, "number_of_states", 0) for layer in own]
        self._recurrent = "recurrent" if has_delta_rule(model) else "ssm"
        self.window = max(getattr(layer, "sliding_window", 0) for layer in own)
        """The widest attention window, or 0."""
        found = {name: it for side, own in sides.items() for name, it in self.tensors_of(own, side).items()}
        self.shapes = {
            name: (it.shape[1], 0, it.shape[3]) if name.startswith(PAST) else tuple(it.shape[1:])
            for name, it in sorted(found.items(), key=lambda item: int(item[0].split(".")[1]))
        }

    def tensors_of(self, cache: Any, side: str = "") -> dict[str, Tensor]:
        """Under the names of the graph's inputs."""
        tensors: dict[str, Tensor] = {}
        for number, layer in enumerate(cache.layers):
            if isinstance(layer, DynamicLayer):
                tensors |= dict(zip(_attention_names(number, side), (layer.keys, layer.values), strict=True))
            for place in range(self._counts[number]):
                states = layer.conv_states[place], layer.recurrent_states[place]
                tensors |= dict(zip(self._state_names(number, place), states, strict=True))
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}

    def cache_of(self, tensors: Mapping[str, Tensor], side: str = "") -> Any:
        cache = DynamicCache()
        for number, kind in enumerate(self._kinds):
            cache.layers.append(layer := kind(number_of_states=self._counts[number]))
            if isinstance(layer, DynamicLayer):
                keys, values = (tensors[name] for name in _attention_names(number, side))
                layer.lazy_initialization(keys, values)
                layer.keys, layer.values = keys, values
            for place in range(self._counts[number]):
                _resume(layer, place, *map(tensors.get, self._state_names(number, place)))
        return cache

    def _state_names(self, number: int, place: int) -> list[str]:
        ending = f"{number}.{place}" if place else str(number)
        return [f"past_{kind}.{ending}" for kind in ("conv", self._recurrent)]


class Decoder(nn.Module):
    """One graph for the prompt and for every later step: the first call has an empty cache."""

    def __init__(self, model: Any, layout: CacheLayout) -> None:
        super().__init__()
        self.module, self._layout = model, layout

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        step = self._behind_encoder if self.module.config.is_encoder_decoder else self._alone
        with as_scans(self.module) if torch.compiler.is_exporting() else nullcontext():
            logits, cached = step(inputs)
        return {"logits": logits} | {present_of(name): tensor for name, tensor in cached.items()}

    def _alone(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        cache = self._layout.cache_of(inputs)
        given = {name: tensor for name, tensor in inputs.items() if name not in self._layout.shapes}
        return call(self.module, cache, **given).logits, self._layout.tensors_of(cache)

    def _behind_encoder(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        input_ids, states, layout = inputs["input_ids"], inputs["encoder_hidden_states"], self._layout
        known = inputs[next(filter(is_encoder_cache, layout.shapes))].shape[2]
        new = self._projected(input_ids, states, known)
        joined = {name: torch.cat([inputs[name], added], dim=2) for name, added in new.items()}
        own = layout.cache_of(inputs, "decoder.")
        logits = call(
            self.module,
            EncoderDecoderCache(own, layout.cache_of(joined, "encoder.")),
            decoder_input_ids=input_ids,
            encoder_outputs=EncoderStates(last_hidden_state=states),
            attention_mask=inputs.get("encoder_attention_mask"),
        ).logits
        return logits, layout.tensors_of(own, "decoder.") | new

    def _projected(self, input_ids: Tensor, states: Tensor, known: int) -> dict[str, Tensor]:
        """The keys and values of the encoder's states after the `known` ones: all at first, and then none.

        Only those are kept of this call, so the exporter drops the rest of it. One state more than needed
        goes in, since models cannot reshape an empty tensor.
        """
        cross = DynamicCache()
        unknown = EncoderStates(last_hidden_state=torch.cat([states[:, :1], states[:, known:]], dim=1))
        call(
            self.module,
            EncoderDecoderCache(DynamicCache(), cross),
            decoder_input_ids=input_ids,
            encoder_outputs=unknown,
        )
        return {name: it[:, :, 1:] for name, it in self._layout.tensors_of(cross, "encoder.").items()}


class NativeStream:
    """The original model with the cache that it makes for itself: what the graphs are held to."""

    def __init__(self, model: Any, context: Mapping[str, Array]) -> None:
        """`context` is what the decoder takes of an encoder, or else what goes in beside the prompt."""
        self._model, self._context = model, {name: torch.tensor(array) for name, array in context.items()}
        self._mask: Array | None = None
        self.cache: Any = None

    def __call__(self, tokens: Array, mask: Array, keep: int = 0) -> Array:
        self._mask = mask if self._mask is None else np.concatenate([self._mask, mask], axis=1)
        inputs: dict[str, Any]
        if self._model.config.is_encoder_decoder:
            inputs = {
                "decoder_input_ids": torch.tensor(tokens),
                "encoder_outputs": EncoderStates(last_hidden_state=self._context["encoder_hidden_states"]),
                "attention_mask": self._context.get("encoder_attention_mask"),
            }
        else:
            inputs = {"input_ids": torch.tensor(tokens), "attention_mask": torch.tensor(self._mask)}
            inputs |= self._context if self.cache is None else {}
            # With pictures, a model may count the positions in a way of its own.
            if takes(self._model, "position_ids") and not hasattr(self._model.base_model, "get_rope_index"):
                inputs["position_ids"] = torch.tensor(positions(self._mask)[:, -tokens.shape[1] :])
        if takes(self._model, LOGITS_TO_KEEP):
            inputs[LOGITS_TO_KEEP] = keep
        with torch.no_grad(), progress.running_samples():
            outputs = call(self._model, self.cache, **inputs)
        self.cache = next((value for value in outputs.values() if isinstance(value, Cache)), None)
        return outputs.logits.numpy()[:, -keep:]

    def reorder(self, rows: Array) -> None:
        self.cache.self_attention_cache.reorder_cache(torch.tensor(rows))


def takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters


def call(model: Any, cache: Any, **inputs: Any) -> Any:
    if cache is not None and not attends(cache):
        inputs["attention_mask"] = inputs["attention_mask"][:, -inputs["input_ids"].shape[1] :]
    return model(**inputs, **{"cache" if takes(model, "cache") else PAST: cache}, use_cache=True)


def attends(cache: Any) -> bool:
    """Whether a layer may look back at earlier tokens, and so need their mask."""
    layers = getattr(cache, "self_attention_cache", cache).layers
    return not layers or any(isinstance(layer, DynamicLayer) for layer in layers)


def _attention_names(number: int, side: str) -> list[str]:
    return [f"{PAST}.{number}.{side}{part}" for part in PARTS]


def _is_plain(layer: Any) -> bool:
    by_head = not isinstance(layer, DynamicLayer) or (layer.keys is not None and layer.keys.ndim == 4)
    return type(layer) in TRACED_AS and by_head


def _resume(layer: Any, place: int, conv: Tensor | None, recurrent: Tensor | None) -> None:
    """The layer writes into its states, so it gets copies. Zeros are the same as having seen no token."""
    layer.has_previous_state[place] = True
    if conv is not None:
        layer.conv_states[place], layer.conv_kernel_size[place] = conv.clone(), conv.shape[-1]
        layer.is_conv_states_initialized[place] = True
    if recurrent is not None:
        layer.recurrent_states[place] = recurrent.clone()
        layer.is_recurrent_states_initialized[place] = True
