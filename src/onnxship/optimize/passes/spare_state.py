"""Drop the spare state with which a decoder is traced, so that later steps project nothing at all.

Models cannot reshape an empty tensor, so the trace projects one encoder state too many and cuts it off
again. Left in, it would have every step read the cross-attention's key and value weights.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxship.core.graph_editing import Writer, constant_of, integers_of, producer_of, replace_value
from onnxship.core.kv_cache import is_encoder_cache


class DropSpareState(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        outputs = [value for value in model.graph.outputs if is_encoder_cache(value.name)]
        dropped = [_drop(output) for output in outputs]
        return ir.passes.PassResult(model, modified=any(dropped))


def _drop(present: ir.Value) -> bool:
    """`present` is `split_heads(linear(concat(spare, states)))[:, :, 1:]`."""
    cut = producer_of(present, "Slice")
    transpose = cut and producer_of(cut.inputs[0], "Transpose", perm=(0, 2, 1, 3))
    reshape = transpose and producer_of(transpose.inputs[0], "Reshape")
    if not (cut and reshape and present.shape) or integers_of(cut.inputs[1]) != [1]:
        return False
    add = producer_of(reshape.inputs[0], "Add")
    product = producer_of((add or reshape).inputs[0], "MatMul")
    join = product and producer_of(product.inputs[0], "Concat")
    if not (product and join and len(join.inputs) == 2) or (add and constant_of(add.inputs[1]) is None):
        return False
    writer = Writer(cut)
    projected = writer.MatMul(join.inputs[1], product.inputs[1])
    projected = writer.Add(projected, add.inputs[1]) if add else projected
    by_head = writer.Reshape(projected, [0, 0, present.shape[1], present.shape[3]])
    replace_value(present, writer.Transpose(by_head, perm=[0, 2, 1, 3]))
    return True
