"""A network that was trained with torch.ao's fake quantization, as arithmetic that keeps its learned scales.

Weights stay rounded. Activations are clipped as in training, but not rounded: where a value lies at the edge
of a step, the order of a sum decides it, and no two runtimes would agree. The int8 file rounds them again.
"""

from typing import Any

import torch
from torch import Tensor, nn

NOTE = (
    "The network was trained with fake quantization. The fp32 file and the reference answers have its "
    "rounded weights, and clip its activations without rounding them. "
    "The int8 file keeps the learned scales."
)


def freeze_fake_quantization(network: nn.Module) -> bool:
    """In place. Whether there was any."""
    # Not named_children(), which leaves out the repeats of a module that several layers share.
    found: list[tuple[nn.Module, str, Any]] = [
        (owner, name, child)
        for owner in network.modules()
        for name, child in owner._modules.items()
        if hasattr(child, "fake_quant_enabled")
    ]
    for owner, name, child in found:
        observer = getattr(child, "activation_post_process", None)
        learned = child.fake_quant_enabled[0] and not getattr(observer, "is_dynamic", False)
        setattr(owner, name, _Frozen(child, rounds="weight" in name) if learned else nn.Identity())
    return bool(found) or any(isinstance(module, _Frozen) for module in network.modules())


class _Frozen(nn.Module):
    """Its observer would go on moving the scale with every input, even outside training."""

    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, learned: Any, *, rounds: bool) -> None:
        super().__init__()
        self.rounds, self.axis = rounds, max(getattr(learned, "ch_axis", 0), 0)
        zero = learned.zero_point.detach().float()
        self.register_buffer("scale", learned.scale.detach().clone())
        self.register_buffer("low", learned.quant_min - zero)
        self.register_buffer("high", learned.quant_max - zero)
        self.bounds = float(self.low.min()), float(self.high.max())

    def forward(self, given: Tensor) -> Tensor:
        if not self.rounds and len(self.scale) == 1:
            return (given / self.scale[0]).clamp(*self.bounds) * self.scale[0]
        shape = [-1 if axis == self.axis else 1 for axis in range(given.ndim)]
        scale, low, high = (value.reshape(shape) for value in (self.scale, self.low, self.high))
        steps = given * (1 / scale)
        return torch.minimum(torch.maximum(steps.round() if self.rounds else steps, low), high) * scale
