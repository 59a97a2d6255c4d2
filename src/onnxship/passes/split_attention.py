"""Attend to the encoder's cached and new states apart, and not to a copy that joins them.

One of the two is always empty, and on every step the copy would cost as much as the attention.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxship.passes.editing import END, Writer, replace_value


class SplitCrossAttention(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        joins = [node for node in model.graph if node.op_type == "Concat" and _joins_encoder_cache(node)]
        for join in joins:
            for user in join.successors():
                if user.op_type == "MatMul" and user.inputs[1] is join.outputs[0]:
                    _split_values(user, join)
                elif user.op_type == "Transpose" and list(user.attributes.get_ints("perm", [])) == [
                    0,
                    1,
                    3,
                    2,
                ]:
                    for product in user.successors():
                        if product.op_type == "MatMul" and product.inputs[1] is user.outputs[0]:
                            _split_keys(product, join)
        return ir.passes.PassResult(model, modified=bool(joins))


def _joins_encoder_cache(node: ir.Node) -> bool:
    cached = node.inputs[0]
    return (
        len(node.inputs) == 2
        and cached is not None
        and cached.is_graph_input()
        and ".encoder." in str(cached.name)
    )


def _split_keys(product: ir.Node, join: ir.Node) -> None:
    writer = Writer(product)
    scores = (
        writer.MatMul(product.inputs[0], writer.Transpose(keys, perm=[0, 1, 3, 2])) for keys in join.inputs
    )
    replace_value(product.outputs[0], writer.Concat(*scores, axis=3))


def _split_values(product: ir.Node, join: ir.Node) -> None:
    writer, weights, (cached, new) = Writer(product), product.inputs[0], join.inputs
    edge = writer.Slice(writer.Shape(cached), [2], [3])
    earlier, later = writer.Slice(weights, [0], edge, [3]), writer.Slice(weights, edge, [END], [3])
    replace_value(product.outputs[0], writer.Add(writer.MatMul(earlier, cached), writer.MatMul(later, new)))
