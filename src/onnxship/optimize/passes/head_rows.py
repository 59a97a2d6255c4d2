"""Compute only the row that the head reads.

A classifier takes the first token of the last layer, so all that follows that layer's keys and values
is needed for that token alone.
"""

import onnx_ir as ir

from onnxship.core.graph_editing import ATTENTION_BIAS, END, QUERY, Writer, has_rank, integers_of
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
    region = []
    for node in reversed(graph):
        output = node.outputs[0]
        one_row_is_read = {uses.get(use) for use in output.uses()} == {1}
        if one_row_is_read and not output.is_graph_output() and (axes := _token_axes(node)):
            region.append(node)
            uses |= {(node, place): axis for place, axis in axes.items()}
    if not any(node.op_type == "MatMul" for node in region):
        return False
    for (node, place), axis in uses.items():
        if (value := node.inputs[place]) is not None and value.producer() not in region:
            sliced = Writer(node).Slice(value, [row], [row + 1 or END], [axis])
            sliced.type, sliced.shape = value.type, _one_row(value.shape, axis)
            node.replace_input_with(place, sliced)
    for node in region:
        node.outputs[0].shape = _one_row(node.outputs[0].shape, 1)
    return True


def _token_axes(node: ir.Node) -> dict[int, int]:
    if node.op_type != "MultiHeadAttention":
        return dict.fromkeys(token_inputs(node) or (), 1)
    given = {place for place, value in enumerate(node.inputs) if value is not None}
    plain = given <= {0, 1, 2, 3, ATTENTION_BIAS} and not node.attributes.get_int("unidirectional", 0)
    if not plain or not has_rank(node.inputs[QUERY], 3):
        return {}
    return {QUERY: 1} | ({ATTENTION_BIAS: 2} if ATTENTION_BIAS in given else {})


def _one_row(shape: ir.Shape | None, axis: int) -> ir.Shape | None:
    if shape is None:
        return None
    return ir.Shape([1 if place == axis else size for place, size in enumerate(shape)])
