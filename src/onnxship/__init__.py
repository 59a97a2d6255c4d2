"""From a PyTorch checkpoint to a verified, published ONNX release."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxship.core.errors import BadInput, ExportFailed, GateRefused, OnnxshipError, OutsideFault

if TYPE_CHECKING:
    from onnxship.api.callback import ShipCallback
    from onnxship.api.ship import ship
    from onnxship.export.factory.graph import Graph, Metric
    from onnxship.export.factory.own_model import graph_of
    from onnxship.release.result import HandedOff, Release

__all__ = [
    "BadInput",
    "ExportFailed",
    "GateRefused",
    "Graph",
    "HandedOff",
    "Metric",
    "OnnxshipError",
    "OutsideFault",
    "Release",
    "ShipCallback",
    "graph_of",
    "ship",
]

_HOMES = {
    "HandedOff": "onnxship.release.result",
    "ShipCallback": "onnxship.api.callback",
    "Graph": "onnxship.export.factory.graph",
    "Metric": "onnxship.export.factory.graph",
    "graph_of": "onnxship.export.factory.own_model",
    "ship": "onnxship.api.ship",
    "Release": "onnxship.release.result",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onnxship' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
