"""transformers' cache as named tensors, and back. The names are those that transformers.js feeds."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from transformers.cache_utils import (
    DummyLayer,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    EncoderDecoderCache,
    LinearAttentionAndFullAttentionLayer,
    LinearAttentionAndSlidingWindowAttentionLayer,
    LinearAttentionLayer,
)

from onnxship.core.errors import BadInput
from onnxship.core.tensors import PAST
from onnxship.export.generation.recurrences import has_delta_rule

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


class CacheLayout:
    """Learnt from a cache that the model has filled. `side` is "", "decoder." or "encoder."."""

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
