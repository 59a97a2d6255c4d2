"""Attend to the encoder's cached and new states apart, and not to a copy that joins them.

One of the two is always empty, and on every step the copy would cost as much as the attention.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxship.core.graph_editing import END, KEYS_TRANSPOSED, Writer, producer_of, replace_value
from onnxship.core.kv_cache import is_encoder_cache


class SplitCrossAttention(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = False
        for product in [node for node in model.graph if node.op_type == "MatMul"]:
            transpose = producer_of(product.inputs[1], "Transpose", perm=KEYS_TRANSPOSED)
            if join := _join_of(transpose.inputs[0] if transpose else product.inputs[1]):
                (_split_keys if transpose else _split_values)(product, join)
                modified = True
        return ir.passes.PassResult(model, modified)


def _join_of(value: ir.Value | None) -> ir.Node | None:
    """The node that makes `value` of the encoder's cached states and its new ones."""
    join = producer_of(value, "Concat")
    cached = join.inputs[0] if join and len(join.inputs) == 2 else None
    return join if cached is not None and is_encoder_cache(cached.name) else None


def _split_keys(product: ir.Node, join: ir.Node) -> None:
    writer = Writer(product)
    scores = (
        writer.MatMul(product.inputs[0], writer.Transpose(keys, perm=KEYS_TRANSPOSED)) for keys in join.inputs
    )
    replace_value(product.outputs[0], writer.Concat(*scores, axis=3))


def _split_values(product: ir.Node, join: ir.Node) -> None:
    writer, weights, (cached, new) = Writer(product), product.inputs[0], join.inputs
    edge = writer.Slice(writer.Shape(cached), [2], [3])
    earlier, later = writer.Slice(weights, [0], edge, [3]), writer.Slice(weights, edge, [END], [3])
    replace_value(product.outputs[0], writer.Add(writer.MatMul(earlier, cached), writer.MatMul(later, new)))
