"""ONNX Runtime's fused attention. Only that runtime has the operator.

Norms and activations need no pass: ONNX Runtime fuses them when it loads a file.
"""

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript.rewriter.ort_fusions import mha, mha_scale, sdpa, sdpa_via_mha, shape_optimization

from onnxship.core.graph_editing import append_to
from onnxship.optimize.passes.provenance import RemoveProvenance


def fuse(model: ir.Model) -> int:
    """Gives the number of attention blocks that were fused."""
    shape_optimization.rules.apply_to_model(model)
    if not sdpa.fuse_sdpa(model, apply_shape_inference=True):
        return 0
    mha.fuse_mha1(model)
    mha.fuse_mha2(model)
    mha_scale.fuse_mha_scale(model)
    sdpa_via_mha.replace_sdpa_by_mha(model)
    for node in [node for node in model.graph if node.op_type == "MultiHeadAttention"]:
        _keep_flat(node)
    ir.passes.Sequential(common.RemoveUnusedNodesPass(), common.RemoveUnusedOpsetsPass(), RemoveProvenance())(
        model
    )
    return sum(node.op_type == "MultiHeadAttention" for node in model.graph)


def _keep_flat(attention: ir.Node) -> None:
    """Restore a 2-D output. onnxscript drops the last Reshape even if it joins batch and tokens (GPT-2)."""
    output = attention.outputs[0]
    if output.shape is not None and len(output.shape) == 2:
        append_to(attention, "Flatten", axis=2)
        output.shape = None
