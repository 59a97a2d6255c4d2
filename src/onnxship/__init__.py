"""From a PyTorch checkpoint to a verified, published ONNX release."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxship.errors import BadInput, ExportFailed, GateRefused, OnnxshipError, OutsideFault

if TYPE_CHECKING:
    from onnxship.api import ship
    from onnxship.custom.graph import Graph, Metric
    from onnxship.release.result import Release

__all__ = [
    "BadInput",
    "ExportFailed",
    "GateRefused",
    "Graph",
    "Metric",
    "OnnxshipError",
    "OutsideFault",
    "Release",
    "ship",
]

_HOMES = {
    "Graph": "onnxship.custom.graph",
    "Metric": "onnxship.custom.graph",
    "ship": "onnxship.api",
    "Release": "onnxship.release.result",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onnxship' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
