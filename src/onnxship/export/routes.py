"""The ways from a module to a graph. Each can be silently wrong, so none is trusted until probed."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
import torch.fx
from torch import Tensor, nn

from onnxship.core.errors import causes, first_line
from onnxship.core.tensors import Tensors
from onnxship.export.axes import Axes
from onnxship.export.network import Network, as_torch, source_globals

Route = Callable[[Network, Tensors, Axes, int, Path], ir.Model]
"""Takes the network, the inputs to trace, the axes, the opset and a scratch folder."""

OLDEST_NATIVE_OPSET = 18


class Positional(nn.Module):
    """Exporters bind by position. This turns their positions back into the names that we chose."""

    def __init__(self, module: nn.Module, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.module, self.inputs, self.outputs = module, inputs, outputs
        self.eval()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = self.module(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(given[name] for name in self.outputs)


def routes_for(opset: int) -> dict[str, Route]:
    """In the order to try. torch.export gives the cleanest graphs, but old opsets only by conversion."""
    modern: dict[str, Route] = {"torch.export": torch_export, "transformers": transformers_export}
    legacy: dict[str, Route] = {"torchscript": torchscript_export}
    usual = modern | legacy if opset >= OLDEST_NATIVE_OPSET else legacy | modern
    return usual | {"symbolic sizes": symbolic_sizes_export}


def torch_export(
    network: Network, example: Tensors, axes: Axes, opset: int, scratch: Path, operators: Any = None
) -> ir.Model:
    names = list(example)
    program = torch.onnx.export(
        Positional(network.module, names, network.outputs),
        tuple(as_torch(example).values()),
        dynamo=True,
        input_names=names,
        output_names=list(network.outputs),
        dynamic_shapes=(tuple(_dynamic(axes[name]) for name in names),),
        opset_version=opset,
        custom_translation_table=operators,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    return program.model


def transformers_export(
    network: Network, example: Tensors, axes: Axes, opset: int, scratch: Path
) -> ir.Model:
    """torch.export again, with the patches by which transformers makes its own models traceable."""
    from transformers.exporters import exporter_onnx
    from transformers.exporters.utils import apply_patches

    operators = getattr(exporter_onnx, "_ONNX_TRANSLATION_TABLE", None)  # Mixtures of experts need these.
    with apply_patches("dynamo"), apply_patches("onnx"):
        return torch_export(network, example, axes, opset, scratch, operators)


class _LikeInt(type):
    """Makes a stand-in for `int` that leaves a symbolic size symbolic."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, int)

    def __call__(cls, value: Any = 0, *base: Any) -> Any:
        return torch.sym_int(value) if isinstance(value, torch.SymInt | torch.SymFloat) else int(value, *base)


def symbolic_sizes_export(
    network: Network, example: Tensors, axes: Axes, opset: int, scratch: Path
) -> ir.Model:
    """torch.export again, for code that calls int() on a size, which would fix it at the traced one."""
    with ExitStack() as patches:
        for source in source_globals(network.module):
            patches.enter_context(mock.patch.dict(source, int=_LikeInt("int", (), {})))
        return torch_export(network, example, axes, opset, scratch)


def torchscript_export(network: Network, example: Tensors, axes: Axes, opset: int, scratch: Path) -> ir.Model:
    names, path = list(example), scratch / "traced.onnx"
    torch.onnx.export(
        Positional(network.module, names, network.outputs),
        tuple(as_torch(example).values()),
        str(path),
        dynamo=False,
        input_names=names,
        output_names=list(network.outputs),
        dynamic_axes=axes,
        opset_version=opset,
    )
    return ir.load(path)


def _dynamic(axes: dict[int, str]) -> dict[int, object]:
    return dict.fromkeys(axes, torch.export.Dim.DYNAMIC)


def explain_failure(error: BaseException) -> str:
    chain = list(causes(error))
    nodes = [
        value
        for cause in chain
        for frame, _ in traceback.walk_tb(cause.__traceback__)
        if isinstance(value := frame.f_locals.get("node"), torch.fx.Node)
        and value.meta.get("nn_module_stack")
    ]
    if not nodes:
        return first_line(chain[-1])
    path, kind = list(nodes[-1].meta["nn_module_stack"].values())[-1]
    holder = ".".join(_without_wrappers(path.split("."))) or "the top module"
    return (
        f"the operator {nodes[-1].target} in {holder} ({str(kind).rpartition('.')[2]}) cannot be exported: "
        f"{first_line(chain[-1])[:120]}"
    )


def _without_wrappers(path: list[str]) -> list[str]:
    return _without_wrappers(path[1:]) if path[:1] == ["module"] else path
