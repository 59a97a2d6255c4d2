"""One fixed draw of noise, for a model that draws some as it runs. Otherwise no answer could be checked."""

from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from onnxship.core.tensors import Tensors
from onnxship.export.network import answer

# Both are primes, so that the channels start far apart in the table.
TABLE, STRIDE = 65537, 4099
NOTE = "The model draws noise as it runs. The files hold one fixed draw, and so always answer alike."


def draws_noise(module: nn.Module, example: Tensors, outputs: list[str]) -> bool:
    before, first = torch.get_rng_state(), answer(module, example, outputs)
    if torch.get_rng_state().equal(before):
        return False
    return not all(map(np.array_equal, first.values(), answer(module, example, outputs).values()))


class FixedNoise(nn.Module):
    """A value depends only on its channel and its position, and so not on the batch or its padding."""

    normal: Tensor

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.register_buffer("normal", torch.randn(TABLE, generator=torch.Generator().manual_seed(0)))
        self.eval()

    def forward(self, **inputs: Tensor) -> Any:
        with mock.patch.multiple(
            torch,
            randn=self._normal,
            randn_like=lambda tensor, **_: self._normal(tensor.shape),
            rand=partial(self._uniform, torch.rand),
        ):
            return self.module(**inputs)

    def _normal(self, *sizes: Any, **_: Any) -> Tensor:
        shape = sizes[0] if isinstance(sizes[0], tuple | list) else sizes
        places = torch.arange(shape[-1])
        if len(shape) > 2:
            places = places + STRIDE * torch.arange(shape[-2])[:, None]
        return self.normal[places % TABLE].expand(*shape).clone()

    def _uniform(self, rand: Any, *sizes: Any, **options: Any) -> Tensor:
        """LayerDrop draws one number even outside training, and does not use it."""
        if sizes == ([],):
            return rand(*sizes, **options)
        return (1 + torch.erf(self._normal(*sizes) / 2**0.5)) / 2
