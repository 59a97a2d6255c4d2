"""Taking a module's weights out of memory once they are in a graph's file, so that both never fill it."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from onnxship.core.graph_files import sidecar_of

SMALLEST = 1 << 20


def page_out(module: nn.Module, traced: ir.Model, path: Path) -> None:
    """`traced` was saved at `path`. The module goes on working, and reads from that file what it needs."""
    parameters = {it.data_ptr(): it for it in module.parameters() if it.nbytes > SMALLEST}
    if not parameters:
        return
    stored, content = ir.load(path).graph.initializers, np.memmap(sidecar_of(path), mode="c")
    for name, value in traced.graph.initializers.items():
        source, tensor = getattr(value.const_value, "raw", None), stored[name].const_value
        if not (isinstance(source, torch.Tensor) and isinstance(tensor, ir.ExternalTensor)):
            continue
        if (own := parameters.get(source.data_ptr())) is not None and own.is_set_to(source):
            mapped = torch.frombuffer(content, dtype=own.dtype, count=own.numel(), offset=tensor.offset or 0)
            own.data = mapped.view(own.shape)
