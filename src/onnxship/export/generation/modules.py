"""A transformers model that generates, as modules whose cache is plain tensors."""

import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from onnxship.core import progress
from onnxship.core.tensors import LOGITS_TO_KEEP, PAST, Array, is_encoder_cache, present_of
from onnxship.export.generation.cache import CacheLayout, attends
from onnxship.export.generation.recurrences import as_scans
from onnxship.pipelines.generation.decoding import positions


@dataclass
class EncoderStates(BaseModelOutput):  # type: ignore[misc]
    attention_mask: Tensor | None = None
    """Some decoders ask for it here. Their encoders are given no mask, and so there is none."""


class Encoder(nn.Module):
    output, idle_parameters = "last_hidden_state", 0
    input_axes, output_axes = ("encoder_sequence_length",), ("encoder_state_length",)

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.module = model.get_encoder()
        shared = {id(parameter) for parameter in model.get_decoder().parameters()}
        self.own_parameters = sum(p.numel() for p in self.module.parameters() if id(p) not in shared)

    def forward(self, **source: Tensor) -> dict[str, Tensor]:
        return {self.output: self.module(**source).last_hidden_state}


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
