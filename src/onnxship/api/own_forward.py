"""Refusing a live model whose own forward() answers otherwise than transformers' class.

A checkpoint holds no code, so the stock class ships. Only here, in the training process, are both at hand.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from onnxship.core.errors import BadInput

TOLERANCE = 0.02
"""Of the largest value. Both run on the same weights, perhaps in 16 bits."""


def refuse_own_forward(model: Any) -> None:
    """A subclass that only computes another loss gives the same logits, and passes."""
    import torch

    if getattr(getattr(model, "config", None), "auto_map", None) or not (stock := _stock_class(type(model))):
        return
    modes, differs = {module: module.training for module in model.modules()}, False
    try:
        # A forward() that needs other inputs cannot be compared.
        with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
            inputs = _inputs(model.eval())
            differs = _differs(type(model).forward(model, **inputs), stock.forward(model, **inputs)[0])
    finally:
        for module, training in modes.items():
            module.training = training
    if differs:
        raise BadInput(
            f"The forward() of {type(model).__name__} answers otherwise than that of {stock.__name__}, which "
            "is what a saved checkpoint loads as. Ship the saved weights with a factory (--factory)."
        )


def _stock_class(own: type[Any]) -> Any:
    """The class of transformers that would be loaded. None if its forward() is the model's anyway."""
    import transformers

    parents: list[Any] = [it for it in own.__mro__ if it.__module__.startswith("transformers.")]
    stock = next((it for it in parents if "forward" in vars(it)), None)
    if stock is None and parents and "For" in own.__name__:  # As from BertPreTrainedModel.
        family = parents[0].__name__.removesuffix("PreTrainedModel")
        stock = getattr(transformers, f"{family}For{own.__name__.rpartition('For')[2]}", None)
    return None if stock is None or stock.forward is own.forward else stock


def _inputs(model: Any) -> dict[str, Any]:
    import torch

    if model.main_input_name == "input_ids":
        tokens = torch.arange(3, 11, device=model.device)[None]
        decoder = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
        return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), **decoder}
    side = getattr(model.config, "image_size", 224)
    shape = (
        (getattr(model.config, "num_channels", 3), side, side)
        if "pixel" in model.main_input_name
        else (16000,)
    )
    return {model.main_input_name: torch.randn(1, *shape).to(model.device, model.dtype)}


def _differs(given: Any, expected: Any) -> bool:
    """Probabilities in the place of logits are the same answer."""
    outputs = given.values() if isinstance(given, Mapping) else given if isinstance(given, tuple) else [given]
    alike = [it for it in outputs if getattr(it, "shape", None) == expected.shape]
    forms = (expected, expected.softmax(-1), expected.log_softmax(-1), expected.sigmoid())
    return bool(alike) and not any(
        (output - form).abs().max() <= TOLERANCE * form.abs().max() for output in alike for form in forms
    )
