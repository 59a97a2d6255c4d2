"""The passes that remove work without changing an answer, in the order in which they apply."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path

import onnx_ir as ir

from onnxship.passes.head_rows import KeepHeadRow
from onnxship.passes.packing import SkipPadding
from onnxship.passes.separate_norms import SeparateNorms

FUSION = "fused attention"
"""It takes seconds, so the graph is kept with and without it."""
HEAD_ROW, PACKING, NORMS = "head row only", "padding skipped", "norms unfused"
QUICK: dict[str, Callable[[], ir.passes.InPlacePass]] = {
    HEAD_ROW: KeepHeadRow,
    PACKING: SkipPadding,
    NORMS: SeparateNorms,
}


def graph_file(folder: Path, passes: Collection[str] = ()) -> Path:
    """Both graphs in `folder` share one file of weights."""
    return folder / ("fused.onnx" if FUSION in passes else "plain.onnx")


def load_with(folder: Path, passes: Collection[str]) -> ir.Model:
    model = ir.load(graph_file(folder, passes))
    for name, kind in QUICK.items():
        if name in passes:
            kind()(model)
    return model
