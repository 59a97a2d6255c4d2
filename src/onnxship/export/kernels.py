"""Quicker fp32 kernels for PyTorch's answers, which are most of an export's time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# oneDNN lays the weights out anew for each call, which a few rows do not repay.
FEWEST_ROWS = 32


class OneDnnLinear(torch.overrides.TorchFunctionMode):
    """Sends linear layers to oneDNN, which PyTorch already uses for convolutions.

    By default they go to MKL, which uses AVX-512 only on Intel's CPUs and so has half the speed on AMD's.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear and len(args) == 3 and _suits(*args[:2]):
            return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return function(*args, **kwargs or {})


def _suits(given: Tensor, weight: Tensor) -> bool:
    is_plain = all(
        type(it) in (Tensor, torch.nn.Parameter) and it.dtype == torch.float32 for it in (given, weight)
    )
    is_large = (
        weight.ndim == 2 and weight.numel() > 1 << 16 and given.numel() >= FEWEST_ROWS * weight.shape[1]
    )
    return (
        is_plain
        and is_large
        and given.is_cpu
        and not torch.is_grad_enabled()
        and torch.backends.mkl.is_available()
    )
