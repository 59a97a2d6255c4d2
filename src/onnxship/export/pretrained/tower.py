"""One half of a model that embeds both texts and pictures."""

from typing import Any

import torch
from torch import Tensor, nn

from onnxship.core.tensors import Tensors
from onnxship.export.network import as_torch


class Tower(nn.Module):
    def __init__(self, model: Any, method: str, output: str) -> None:
        super().__init__()
        self.module, self.method, self.output = model, method, output

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        return {self.output: getattr(self.module, self.method)(**inputs).pooler_output}

    @torch.enable_grad()
    def idle_parameters(self, example: Tensors) -> int:
        """How many of the model's parameters do not reach this tower's output."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        total = self(**as_torch(example))[self.output].sum()
        gradients = torch.autograd.grad(total, parameters, allow_unused=True)
        return sum(it.numel() for it, gradient in zip(parameters, gradients, strict=True) if gradient is None)
