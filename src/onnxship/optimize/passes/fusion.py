"""ONNX Runtime's fused attention. Only that runtime has the operator.

Norms and activations need no pass: ONNX Runtime fuses them when it loads a file.
"""

import onnx_ir as ir

from onnxship.core.graph_editing import (
    ATTENTION_BIAS,
    QUERY,
    Writer,
    append_to,
    has_rank,
    input_at,
    inputs_of,
    integers_of,
    producer_of,
)
from onnxship.optimize.passes.exact_pass import UNDERRATED, ExactPass
from onnxship.optimize.passes.round_trips import drop_round_trips
from onnxship.runtimes.target import Needs, Trait


class FuseAttention(ExactPass):
    """onnxscript's fusion. It takes seconds, so the graph is stored both with and without it."""

    name = "fused attention"
    # From 32 queries on, MultiHeadAttention gives wrong answers on the WebGPU of transformers.js 4, at
    # least on Chromium's software adapter.
    needs = Needs(operators=("MultiHeadAttention",), without=(Trait.WEBGPU,))
    least_speedup = UNDERRATED

    def __init__(self, *, whole_bias: bool = False) -> None:
        """`whole_bias` is for a runtime that cannot broadcast the attention's bias."""
        self._whole_bias = whole_bias

    def apply(self, model: ir.Model) -> bool:
        from onnxscript.rewriter.ort_fusions import mha, mha_scale, sdpa, sdpa_via_mha, shape_optimization

        shape_optimization.rules.apply_to_model(model)
        if not sdpa.fuse_sdpa(model, apply_shape_inference=True):
            return False
        mha.fuse_mha1(model)
        mha.fuse_mha2(model)
        mha_scale.fuse_mha_scale(model)
        sdpa_via_mha.replace_sdpa_by_mha(model)
        fused = [node for node in model.graph if node.op_type == "MultiHeadAttention"]
        for node in fused:
            _keep_flat(node)
            _drop_needless_copy(node)
        drop_round_trips(model.graph)
        if self._whole_bias:
            _expand_biases(fused)
        return bool(fused)


def _expand_biases(attentions: list[ir.Node]) -> None:
    """To [batch, heads, queries, keys], once for all the layers that share one."""
    expanded: dict[tuple[ir.Value, int], ir.Value] = {}
    for node in attentions:
        if (bias := input_at(node, ATTENTION_BIAS)) is None:
            continue
        if (key := (bias, node.attributes["num_heads"].as_int())) not in expanded:
            writer = Writer(node)
            batch = writer.Slice(writer.Shape(node.inputs[QUERY]), [0], [1])
            expanded[key] = writer.Expand(bias, writer.Concat(batch, [key[1], 1, 1], axis=0))
            expanded[key].type, expanded[key].shape = bias.type, ir.Shape([None, key[1], None, None])
        node.replace_input_with(ATTENTION_BIAS, expanded[key])


def _drop_needless_copy(attention: ir.Node) -> None:
    """onnxscript may expand the bias to [1, 1, queries, 1] in each layer, though it has a row for each."""
    expand = producer_of(input_at(attention, ATTENTION_BIAS), "Expand")
    sizes = producer_of(expand.inputs[1], "Concat") if expand else None
    if expand and sizes and list(map(integers_of, sizes.inputs)) == [[1], [1], None, [1]]:
        shape = inputs_of(expand)[0].shape
        if shape is not None and len(shape) == 4 and shape.is_dynamic(2) and not shape.is_unknown_dim(2):
            attention.replace_input_with(ATTENTION_BIAS, expand.inputs[0])


def _keep_flat(attention: ir.Node) -> None:
    """Restore a 2-D output. onnxscript drops the last Reshape even if it joins batch and tokens (GPT-2)."""
    if has_rank(output := attention.outputs[0], 2):
        append_to(attention, "Flatten", axis=2)
        output.shape = None
