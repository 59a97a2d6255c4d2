"""A transformers model that generates, as modules whose cache is plain tensors."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.cache_utils import (
    Cache,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    EncoderDecoderCache,
)
from transformers.modeling_outputs import BaseModelOutput

from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.tensors import PAST, PRESENT, Array
from onnxship.pipelines.generation.decoding import positions

PARTS = ("key", "value")


class Encoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.module = model.get_encoder()
        shared = {id(parameter) for parameter in model.get_decoder().parameters()}
        self.own_parameters = sum(p.numel() for p in self.module.parameters() if id(p) not in shared)

    def forward(self, **source: Tensor) -> dict[str, Tensor]:
        return {"last_hidden_state": self.module(**source).last_hidden_state}


class Decoder(nn.Module):
    """One graph for the prompt and for every later step: the first call has a past of length zero.

    Every layer keeps its whole past, and a window is left to the mask.
    """

    def __init__(self, model: Any, cache: Sequence[str]) -> None:
        super().__init__()
        self.module, self.cache = model, cache

    def forward(self, input_ids: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        if not self.module.config.is_encoder_decoder:
            cache = _cache_of(self._past(inputs, ""))
            given = {name: inputs[name] for name in ("attention_mask", "position_ids") if name in inputs}
            logits = call(self.module, cache, input_ids=input_ids, **given).logits
            return {"logits": logits, **_present(cache, "")}
        states, earlier = inputs["encoder_hidden_states"], self._past(inputs, "encoder.")
        new = self._projected(input_ids, states, earlier[0][0].shape[2])
        joined = [
            tuple(torch.cat(pair, dim=2) for pair in zip(old, added, strict=True))
            for old, added in zip(earlier, new, strict=True)
        ]
        own = _cache_of(self._past(inputs, "decoder."))
        logits = call(
            self.module,
            EncoderDecoderCache(own, _cache_of(joined)),
            decoder_input_ids=input_ids,
            encoder_outputs=BaseModelOutput(last_hidden_state=states),
            attention_mask=inputs.get("encoder_attention_mask"),
        ).logits
        return {"logits": logits, **_present(own, "decoder."), **_present(_cache_of(new), "encoder.")}

    def _projected(self, input_ids: Tensor, states: Tensor, known: int) -> list[tuple[Tensor, ...]]:
        """The keys and values of the encoder's states after the `known` ones: all at first, and then none.

        Only those are kept of this call, so the exporter drops the rest of it. One state more than needed
        goes in, since models cannot reshape an empty tensor.
        """
        cross = DynamicCache()
        unknown = BaseModelOutput(last_hidden_state=torch.cat([states[:, :1], states[:, known:]], dim=1))
        call(
            self.module,
            EncoderDecoderCache(DynamicCache(), cross),
            decoder_input_ids=input_ids,
            encoder_outputs=unknown,
        )
        return [(layer.keys[:, :, 1:], layer.values[:, :, 1:]) for layer in cross.layers]

    def _past(self, inputs: Mapping[str, Tensor], side: str) -> list[tuple[Tensor, ...]]:
        layers = len({name.partition(".")[0] for name in self.cache})
        return [tuple(inputs[f"{PAST}.{layer}.{side}{part}"] for part in PARTS) for layer in range(layers)]


class NativeStream:
    """The original model with the cache that it makes for itself: what the graphs are held to."""

    def __init__(self, model: Any, context: Mapping[str, Array]) -> None:
        self._model, self._context = model, {name: torch.tensor(array) for name, array in context.items()}
        self._mask: Array | None = None
        self.cache: Any = None

    def __call__(self, tokens: Array, mask: Array) -> Array:
        self._mask = mask if self._mask is None else np.concatenate([self._mask, mask], axis=1)
        inputs: dict[str, Any]
        if self._model.config.is_encoder_decoder:
            inputs = {
                "decoder_input_ids": torch.tensor(tokens),
                "encoder_outputs": BaseModelOutput(last_hidden_state=self._context["encoder_hidden_states"]),
                "attention_mask": self._context.get("encoder_attention_mask"),
            }
        else:
            inputs = {"input_ids": torch.tensor(tokens), "attention_mask": torch.tensor(self._mask)}
            if takes(self._model, "position_ids"):
                inputs["position_ids"] = torch.tensor(positions(self._mask)[:, -tokens.shape[1] :])
        with torch.no_grad(), progress.running_samples():
            outputs = call(self._model, self.cache, **inputs)
        self.cache = next((value for value in outputs.values() if isinstance(value, Cache)), None)
        return outputs.logits.numpy()


def cache_layout(cache: Any, architecture: str) -> dict[str, tuple[int, int]]:
    """The heads and width of each tensor in a cache that the model has filled."""
    sides = {"": cache}
    if isinstance(cache, EncoderDecoderCache):
        sides = {"decoder.": cache.self_attention_cache, "encoder.": cache.cross_attention_cache}
    layers = [layer for side in sides.values() for layer in getattr(side, "layers", ())]
    others = {
        type(layer).__name__
        for layer in layers
        if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer)
    }
    if others or not layers or any(layer.keys is None or layer.keys.ndim != 4 for layer in layers):
        kind = ", ".join(sorted(others)) or (type(cache).__name__ if cache is not None else "none")
        raise BadInput(
            f"The cache of {architecture} is not keys and values for each layer (it is {kind}), so it "
            "cannot be exported, and without it the file would not be what its name promises. "
            "Export the step that you need with --factory."
        )
    found = {name: tensor for side, own in sides.items() for name, tensor in _present(own, side).items()}
    ordered = sorted(found, key=lambda name: int(name.split(".")[1]))
    return {
        name.removeprefix(f"{PRESENT}."): (found[name].shape[1], found[name].shape[3]) for name in ordered
    }


def window_of(cache: Any) -> int:
    """The widest attention window, or 0."""
    layers = getattr(cache, "self_attention_cache", cache).layers
    return max(getattr(layer, "sliding_window", 0) for layer in layers)


def takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters


def call(model: Any, cache: Any, **inputs: Any) -> Any:
    return model(**inputs, **{"cache" if takes(model, "cache") else PAST: cache}, use_cache=True)


def _cache_of(past: Sequence[Sequence[Tensor]]) -> Any:
    cache = DynamicCache()
    for keys, values in past:
        cache.layers.append(layer := DynamicLayer())
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
    return cache


def _present(cache: Any, side: str) -> dict[str, Tensor]:
    return {
        f"{PRESENT}.{number}.{side}{part}": tensor
        for number, layer in enumerate(cache.layers)
        for part, tensor in zip(PARTS, (layer.keys, layer.values), strict=True)
    }
