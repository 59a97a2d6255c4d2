"""How much each feed-forward neuron matters to the outputs. Pruning needs it, and only PyTorch has gradients.

A neuron's importance is the squared gradient of the outputs by a mask on it, summed over the rows: the Fisher
information, as in Kwon et al., "A Fast Post-Training Pruning Framework for Transformers" (2022). The mask
replaces the neuron by its mean. All outputs of a row are summed with random signs, for one backward pass.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from onnxship.core import progress
from onnxship.export.network import Network, as_torch
from onnxship.export.record import saliency_key
from onnxship.gate.cases import Cases, read_case

# A layer that matters for fewer of its tokens, as a classifier's last does, has little time to give.
LEAST_REACH = 0.25


def write_saliency(network: Network, output: str, cases: Cases, path: Path) -> None:
    """For each linear layer that narrows, the importance and the mean of each of its inputs."""
    layers = [it for it in network.module.modules() if isinstance(it, nn.Linear)]
    layers = [layer for layer in layers if layer.in_features > layer.out_features]
    sums: dict[nn.Linear, list[Tensor]] = defaultdict(list)
    tokens: dict[nn.Linear, list[Tensor]] = defaultdict(list)
    signs = torch.Generator().manual_seed(0)
    for case in progress.track(cases.calibrating() if layers else [], "weighing the neurons"):
        for layer, values, slopes in _gradients(network, output, layers, case, signs):
            sums[layer].append(torch.stack([values, slopes, values * slopes]).sum(dim=1))
            tokens[layer].append(slopes.any(dim=1))
    found = {}
    for layer, own in sums.items():
        (values, slopes, products), matters = torch.stack(own, dim=1), torch.cat(tokens[layer])
        if matters.float().mean() >= LEAST_REACH:
            means = values.sum(dim=0) / len(matters)
            importance = (products - means * slopes).square().sum(dim=0)
            found[saliency_key(layer.weight.detach().numpy())] = torch.stack([importance, means]).numpy()
    np.savez(path, allow_pickle=False, **found)


@torch.enable_grad()
def _gradients(
    network: Network, output: str, layers: Sequence[nn.Linear], case: Path, signs: torch.Generator
) -> list[tuple[nn.Linear, Tensor, Tensor]]:
    """Each layer that the output depends on, with its input and the gradient by that, a row a token."""
    seen: dict[nn.Linear, Tensor] = {}

    def note(layer: nn.Linear, given: tuple[Tensor, ...]) -> None:
        seen[layer] = given[0].requires_grad_()

    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    with progress.running_samples():
        answer = network.module(**as_torch(read_case(case).inputs))[output]
    for hook in hooks:
        hook.remove()
    if not answer.requires_grad:
        return []
    direction = torch.randn(answer.shape, generator=signs).sign()
    slopes = torch.autograd.grad(answer, list(seen.values()), direction, allow_unused=True)
    return [
        (layer, values.detach().reshape(-1, layer.in_features), own.reshape(-1, layer.in_features))
        for (layer, values), own in zip(seen.items(), slopes, strict=True)
        if own is not None
    ]
