"""The ways from a module to a graph. Each can be silently wrong, so none is trusted until probed."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn

from onnxship.core.tensors import Tensors
from onnxship.export.network import Network, as_torch, patching, source_globals
from onnxship.export.record import Axes

OLDEST_NATIVE_OPSET = 18


@dataclass(frozen=True)
class Request:
    """What is asked of an exporter."""

    network: Network
    example: Tensors
    axes: Axes
    opset: int

    def export(self, *file: Path, **options: Any) -> Any:
        return torch.onnx.export(
            Positional(self.network, list(self.example)),
            tuple(as_torch(self.example).values()),
            *file,
            input_names=list(self.example),
            output_names=list(self.network.outputs),
            opset_version=self.opset,
            **options,
        )


class Positional(nn.Module):
    """Exporters bind by position. This turns their positions back into the names that we chose."""

    def __init__(self, network: Network, inputs: Sequence[str]) -> None:
        super().__init__()
        self.module, self.inputs, self.outputs = network.module, inputs, network.outputs
        self.eval()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = self.module(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(given[name] for name in self.outputs)


Route = Callable[[Request, Path], ir.Model]
"""The path is a scratch folder, which lasts until the graph is saved."""


def routes_for(opset: int) -> dict[str, Route]:
    """In the order to try. torch.export gives the cleanest graphs, but old opsets only by conversion."""
    modern: dict[str, Route] = {"torch.export": torch_export, "transformers": transformers_export}
    legacy: dict[str, Route] = {"torchscript": torchscript_export}
    usual = modern | legacy if opset >= OLDEST_NATIVE_OPSET else legacy | modern
    return usual | {"symbolic sizes": symbolic_sizes_export}


def torch_export(request: Request, scratch: Path, operators: Any = None) -> ir.Model:
    shapes = tuple(dict.fromkeys(request.axes[name], torch.export.Dim.DYNAMIC) for name in request.example)
    options = {"dynamic_shapes": (shapes,), "custom_translation_table": operators}
    return request.export(dynamo=True, optimize=False, verbose=False, **options).model


def transformers_export(request: Request, scratch: Path) -> ir.Model:
    """torch.export again, with the patches by which transformers makes its own models traceable."""
    from transformers.exporters import exporter_onnx
    from transformers.exporters.utils import apply_patches

    operators = getattr(exporter_onnx, "_ONNX_TRANSLATION_TABLE", None)  # Mixtures of experts need these.
    with apply_patches("dynamo"), apply_patches("onnx"):
        return torch_export(request, scratch, operators)


class _LikeInt(type):
    """Makes a stand-in for `int` that leaves a symbolic size symbolic."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, int)

    def __call__(cls, value: Any = 0, *base: Any) -> Any:
        return torch.sym_int(value) if isinstance(value, torch.SymInt | torch.SymFloat) else int(value, *base)


def symbolic_sizes_export(request: Request, scratch: Path) -> ir.Model:
    """torch.export again, for code that calls int() on a size, which would fix it at the traced one."""
    sources = source_globals(request.network.module)
    with patching([*sources, *_imported_callers_of_int(sources)], {"int": _LikeInt("int", (), {})}):
        return torch_export(request, scratch)


def _imported_callers_of_int(sources: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A layer may leave the call to a function from another file, as with transformers' `torch_int`."""
    functions = (value for source in sources for value in source.values() if inspect.isfunction(value))
    return [
        function.__globals__
        for function in functions
        if "int" in function.__code__.co_names and not function.__module__.startswith("torch.")
    ]


def torchscript_export(request: Request, scratch: Path) -> ir.Model:
    request.export(scratch / "traced.onnx", dynamo=False, dynamic_axes=request.axes)
    return ir.load(scratch / "traced.onnx")
