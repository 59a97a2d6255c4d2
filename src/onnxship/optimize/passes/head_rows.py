"""Compute only the row that the head reads.

A classifier takes the first token of the last layer, so all that follows that layer's keys and values
is needed for that token alone.
"""

import onnx_ir as ir

from onnxship.core.graph_editing import ATTENTION_BIAS, END, QUERY, Writer, has_rank, inputs_of, integers_of
from onnxship.optimize.passes.exact_pass import ExactPass
from onnxship.optimize.passes.rowwise import token_inputs


class KeepHeadRow(ExactPass):
    name = "head row only"

    def apply(self, model: ir.Model) -> bool:
        picks = [(node, row) for node in model.graph if (row := _picked_row(node)) is not None]
        narrowed = [_narrow(model.graph, pick, row) for pick, row in picks]
        return any(narrowed)


def _picked_row(node: ir.Node) -> int | None:
    """0 or -1 if the node gathers the first or last token. Only those indices still hold for one row."""
    if node.op_type != "Gather" or node.attributes.get_int("axis", 0) != 1:
        return None
    index = integers_of(node.inputs[1])
    return index[0] if index and index in ([0], [-1]) else None


def _narrow(graph: ir.Graph, pick: ir.Node, row: int) -> bool:
    uses = {(pick, 0): 1}  # The inputs that need only one row, and the axis of their tokens.
    region: dict[ir.Node, int] = {}
    for node in reversed(graph):
        output = node.outputs[0]
        read_along = {uses.get(use) for use in output.uses()}
        axis = read_along.pop() if len(read_along) == 1 else None
        if axis is not None and not output.is_graph_output() and (axes := _token_axes(node, axis)):
            region[node] = axis
            uses |= {(node, place): own for place, own in axes.items()}
    if not any(node.op_type == "MatMul" for node in region):
        return False
    for (node, place), axis in uses.items():
        if (value := node.inputs[place]) is not None and value.producer() not in region:
            sliced = Writer(node).Slice(value, [row], [row + 1 or END], [axis])
            sliced.type, sliced.shape = value.type, _one_row(value.shape, axis)
            node.replace_input_with(place, sliced)
    for node, axis in region.items():
        node.outputs[0].shape = shape = _one_row(node.outputs[0].shape, axis)
        if node.op_type == "Reshape" and shape is not None:
            node.replace_input_with(1, Writer(node).constant([0, 0, *shape[2:]]))
            node.attributes.pop("allowzero", None)
    return True


def _token_axes(node: ir.Node, axis: int) -> dict[int, int]:
    """The inputs of which one row gives one row of the output along `axis`, each with its own axis."""
    if node.op_type == "Transpose" and (order := node.attributes.get_ints("perm")):
        return {0: order[axis]}
    if has_rank(node.outputs[0], 4) and axis == 2:
        return dict.fromkeys(_by_query(node), 2)
    if axis != 1:
        return {}
    if node.op_type == "Reshape":
        before, after = inputs_of(node)[0].shape, node.outputs[0].shape
        fixed = after is not None and all(isinstance(size, int) for size in after[2:])
        return {0: 1} if before and after and fixed and before[:2] == after[:2] else {}
    if node.op_type != "MultiHeadAttention":
        return dict.fromkeys(token_inputs(node) or (), 1)
    given = {place for place, value in enumerate(node.inputs) if value is not None}
    plain = given <= {0, 1, 2, 3, ATTENTION_BIAS} and not node.attributes.get_int("unidirectional", 0)
    if not plain or not has_rank(node.inputs[QUERY], 3):
        return {}
    return {QUERY: 1} | ({ATTENTION_BIAS: 2} if ATTENTION_BIAS in given else {})


def _by_query(node: ir.Node) -> list[int]:
    """Inside an attention that is not fused, the inputs that are [batch, heads, queries, features]."""
    shapes = [value.shape for value in inputs_of(node)]
    if node.op_type == "MatMul" or (
        node.op_type == "Softmax" and node.attributes.get_int("axis", -1) in (-1, 3)
    ):
        return [0] if has_rank(node.inputs[0], 4) else []
    if node.op_type not in ("Add", "Mul", "Div") or any(it is None or 0 < len(it) < 4 for it in shapes):
        return []
    return [place for place, shape in enumerate(shapes) if shape and shape[2] != 1]


def _one_row(shape: ir.Shape | None, axis: int) -> ir.Shape | None:
    if shape is None:
        return None
    return ir.Shape([1 if place == axis else size for place, size in enumerate(shape)])
