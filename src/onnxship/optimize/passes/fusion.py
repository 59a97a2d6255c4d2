"""ONNX Runtime's fused attention. Only that runtime has the operator.

Norms and activations need no pass: ONNX Runtime fuses them when it loads a file.
"""

import onnx_ir as ir
from onnxscript.rewriter.ort_fusions import mha, mha_scale, sdpa, sdpa_via_mha, shape_optimization

from onnxship.core.graph_editing import ATTENTION_BIAS, QUERY, Writer, append_to, tidy
from onnxship.optimize.passes.provenance import RemoveProvenance


def fuse(model: ir.Model, *, whole_bias: bool = False) -> int:
    """Gives the number of fused blocks. `whole_bias` is for a runtime that cannot broadcast their bias."""
    shape_optimization.rules.apply_to_model(model)
    if not sdpa.fuse_sdpa(model, apply_shape_inference=True):
        return 0
    mha.fuse_mha1(model)
    mha.fuse_mha2(model)
    mha_scale.fuse_mha_scale(model)
    sdpa_via_mha.replace_sdpa_by_mha(model)
    fused = [node for node in model.graph if node.op_type == "MultiHeadAttention"]
    for node in fused:
        _keep_flat(node)
    if whole_bias:
        _expand_biases(fused)
    tidy(model)
    RemoveProvenance()(model)
    return sum(node.op_type == "MultiHeadAttention" for node in model.graph)


def _expand_biases(attentions: list[ir.Node]) -> None:
    """To [batch, heads, queries, keys], once for all the layers that share one."""
    expanded: dict[tuple[ir.Value, int], ir.Value] = {}
    for node in attentions:
        if len(node.inputs) <= ATTENTION_BIAS or (bias := node.inputs[ATTENTION_BIAS]) is None:
            continue
        if (key := (bias, node.attributes["num_heads"].as_int())) not in expanded:
            writer = Writer(node)
            batch = writer.Slice(writer.Shape(node.inputs[QUERY]), [0], [1])
            expanded[key] = writer.Expand(bias, writer.Concat(batch, [key[1], 1, 1], axis=0))
            expanded[key].type, expanded[key].shape = bias.type, ir.Shape([None, key[1], None, None])
        node.replace_input_with(ATTENTION_BIAS, expanded[key])


def _keep_flat(attention: ir.Node) -> None:
    """Restore a 2-D output. onnxscript drops the last Reshape even if it joins batch and tokens (GPT-2)."""
    output = attention.outputs[0]
    if output.shape is not None and len(output.shape) == 2:
        append_to(attention, "Flatten", axis=2)
        output.shape = None
