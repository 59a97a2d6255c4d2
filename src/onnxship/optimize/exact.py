"""The passes that remove work without changing an answer, in the order in which they apply."""

from collections.abc import Callable, Collection
from pathlib import Path

import onnx_ir as ir

from onnxship.optimize.passes.cached_attention import FuseCachedAttention
from onnxship.optimize.passes.head_rows import KeepHeadRow
from onnxship.optimize.passes.last_logits import KeepLastLogits
from onnxship.optimize.passes.packing import SkipPadding
from onnxship.optimize.passes.residual_norms import FuseResidualNorms
from onnxship.optimize.passes.rotation import FuseRotation
from onnxship.optimize.passes.separate_norms import SeparateNorms
from onnxship.runtimes.target import Target
from onnxship.runtimes.versions import OWN_OPERATORS

FUSION = "fused attention"
"""This pass takes seconds, so the graph is stored both with and without it."""
ROTATION, HEAD_ROW, PACKING, NORMS = "fused rotation", "head row only", "padding skipped", "norms unfused"
CACHED, LAST_LOGITS = "fused cached attention", "last logits on request"
RESIDUALS = "fused residual norms"
QUICK: dict[str, Callable[[], ir.passes.InPlacePass]] = {
    ROTATION: FuseRotation,
    CACHED: FuseCachedAttention,
    LAST_LOGITS: KeepLastLogits,
    RESIDUALS: FuseResidualNorms,
    HEAD_ROW: KeepHeadRow,
    PACKING: SkipPadding,
    NORMS: SeparateNorms,
}
OPERATORS = {
    FUSION: "MultiHeadAttention",
    ROTATION: "RotaryEmbedding",
    CACHED: "GroupQueryAttention",
    RESIDUALS: "SkipSimplifiedLayerNormalization",
}


def suits(name: str, target: Target, variant: str = "int8") -> bool:
    """The default is int8, which may have every pass. On the web, only int8 is made for the CPU."""
    if name in OPERATORS and not target.allows_fusion(OWN_OPERATORS[OPERATORS[name]]):
        return False
    if target.few_transfers and name == FUSION:
        return False  # From 32 queries on, WebGPU's MultiHeadAttention can give wrong answers.
    if target.few_transfers and name == PACKING:
        return variant == "int8"
    if name in (CACHED, RESIDUALS, LAST_LOGITS):
        return target.cpu_tricks and target.keeps_the_cache != (name == LAST_LOGITS)
    return target.cpu_tricks or name not in (PACKING, NORMS)


def graph_file(folder: Path, passes: Collection[str] = ()) -> Path:
    """The plain and the fused graph in `folder` share one file of weights."""
    return folder / ("fused.onnx" if FUSION in passes else "plain.onnx")


def load_with(folder: Path, passes: Collection[str]) -> ir.Model:
    model = ir.load(graph_file(folder, passes))
    for name, kind in QUICK.items():
        if name in passes:
            kind()(model)
    return model
