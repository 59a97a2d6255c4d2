"""The passes that remove work without changing an answer, in the order in which they apply."""

from collections.abc import Callable, Collection
from pathlib import Path

import onnx_ir as ir

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.core.graph_editing import remove_provenance
from onnxship.optimize.passes.cached_attention import FuseCachedAttention
from onnxship.optimize.passes.causal_mask import DropCausalMask
from onnxship.optimize.passes.exact_pass import ExactPass
from onnxship.optimize.passes.fusion import FuseAttention
from onnxship.optimize.passes.head_rows import KeepHeadRow
from onnxship.optimize.passes.last_logits import KeepLastLogits, OnlyLastLogits
from onnxship.optimize.passes.packing import SkipPadding
from onnxship.optimize.passes.residual_norms import FuseResidualNorms
from onnxship.optimize.passes.rotation import FuseRotation
from onnxship.optimize.passes.separate_norms import SeparateNorms
from onnxship.optimize.passes.unpadded import BranchOnPadding
from onnxship.optimize.passes.waveform_product import WaveformProduct
from onnxship.runtimes.target import Needs, Target
from onnxship.runtimes.versions import SHARED_BIAS

QUICK = (
    FuseRotation,
    FuseCachedAttention,
    DropCausalMask,
    KeepLastLogits,
    OnlyLastLogits,
    FuseResidualNorms,
    KeepHeadRow,
    SkipPadding,
    SeparateNorms,
    WaveformProduct,
    BranchOnPadding,
)
"""These are applied whenever the graph is loaded."""
PASSES: dict[str, type[ExactPass]] = {kind.name: kind for kind in (FuseAttention, *QUICK)}


def suits(name: str, target: Target, variant: str = "int8") -> bool:
    """The default is int8, which may have every pass that any variant may."""
    return target.meets(PASSES[name].needs, variant)


def graph_file(folder: Path, passes: Collection[str] = ()) -> Path:
    """The plain and the fused graph in `folder` share one file of weights."""
    return folder / ("fused.onnx" if FuseAttention.name in passes else "plain.onnx")


def load_with(
    folder: Path, passes: Collection[str], quantize: Callable[[ir.Model], None] = lambda model: None
) -> ir.Model:
    """The graph with these passes. `quantize` changes it before those that come last."""
    model, kinds = ir.load(graph_file(folder, passes)), [kind for kind in QUICK if kind.name in passes]
    for kind in (kind for kind in kinds if not kind.comes_last):
        kind()(model)
    quantize(model)
    for kind in (kind for kind in kinds if kind.comes_last):
        kind()(model)
    return model


def matching_passes(folder: Path, target: Target) -> list[str]:
    """Those that suit the target and change the graph without an error. This also writes the fused graph."""
    progress.report("trying the graph passes")
    fusion = FuseAttention(whole_bias=not target.meets(Needs(release=SHARED_BIAS)))
    matching: list[str] = []
    with tolerated("Fusing the attention"):
        if suits(fusion.name, target) and fusion(model := load_with(folder, matching)).modified:
            remove_provenance(model)
            ir.save(model, graph_file(folder, [fusion.name]))
            matching.append(fusion.name)
    model = load_with(folder, matching)
    for kind in QUICK:
        with tolerated("A graph pass") as outcome:
            if suits(kind.name, target) and kind()(model).modified:
                matching.append(kind.name)
        if outcome.error:  # It may have left the model half changed.
            model = load_with(folder, matching)
    return matching
