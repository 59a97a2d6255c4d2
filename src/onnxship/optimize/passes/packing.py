"""Run the row-wise layers on real tokens only. A batch of real texts is often half padding.

This also keeps padding out of the activation ranges. In an output, a padded position repeats the real one
before it.
"""

import onnx_ir as ir

from onnxship.core.graph_editing import END, Writer, has_rank, replace_value
from onnxship.core.tensors import MASK
from onnxship.optimize.passes.exact_pass import ExactPass
from onnxship.optimize.passes.rowwise import token_inputs
from onnxship.runtimes.target import Needs, Trait


class SkipPadding(ExactPass):
    name = "padding skipped"
    needs = Needs(traits=(Trait.CPU_KERNELS,))  # Its shapes depend on the mask's content.

    def apply(self, model: ir.Model) -> bool:
        graph = model.graph
        mask = next((value for value in graph.inputs if value.name == MASK), None)
        if mask is None or mask.shape is None or len(mask.shape) != 2 or mask.shape.is_static():
            return False
        moved = _worth_moving(graph, mask.shape)
        if moved:
            _pack(graph, mask, moved)
        return bool(moved)


def _worth_moving(graph: ir.Graph, tokens: ir.Shape) -> dict[ir.Node, list[int]]:
    """The matrix products on all tokens, and the row-wise nodes that follow from them."""
    moved: dict[ir.Node, list[int]] = {}
    for node in graph:
        shape, places = node.outputs[0].shape, [0] if _splits_features(node) else token_inputs(node)
        if places and shape is not None and tuple(shape[:2]) == tuple(tokens):
            inputs = [value for place in places if (value := node.inputs[place]) is not None]
            new = [value for value in inputs if value.producer() not in moved]
            # An input with one number per token is a mask, whose zeros must reach the padded positions.
            masks = any(value.shape is not None and value.shape[2] == 1 for value in new)
            if node.op_type == "MatMul" or (len(new) < len(inputs) and not masks):
                moved[node] = places
    return moved


def _splits_features(node: ir.Node) -> bool:
    """As a gated feed-forward layer does, between its two products."""
    is_split = node.op_type == "Split" and has_rank(node.outputs[0], 3)
    return is_split and node.attributes.get_int("axis", 0) in (-1, 2)


def _pack(graph: ir.Graph, mask: ir.Value, moved: dict[ir.Node, list[int]]) -> None:
    """Packed values are [1, real tokens, features], the rank that ONNX Runtime's own fusions look for."""
    real, places_of = _indices(Writer(graph[0]), mask)
    packed: dict[ir.Value, ir.Value] = {}
    for node, places in moved.items():
        writer = Writer(node)
        inputs = {place: value for place in places if (value := node.inputs[place]) is not None}
        for value in (value for value in inputs.values() if value not in packed):
            packed[value] = _described(writer.Gather(writer.Flatten(value, axis=2), real), value)
        copy = writer.copy_node(node, {place: packed[value] for place, value in inputs.items()})
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            if old.uses() or old.is_graph_output():
                replace_value(old, spread := writer.Gather(writer.Flatten(new, axis=2), places_of))
                packed[spread] = _described(new, spread)


def _indices(writer: Writer, mask: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Where the real tokens are among all, and where each token is among the real ones."""
    flat = writer.Reshape(writer.Cast(mask, to=ir.DataType.BOOL), [-1])
    # The very first token always counts, so that every position has a row at or before it.
    kept = writer.Concat([True], writer.Slice(flat, [1], [END]), axis=0)
    counted = writer.CumSum(writer.Cast(kept, to=ir.DataType.INT64), 0)
    return writer.NonZero(kept), writer.Reshape(writer.Sub(counted, 1), writer.Shape(mask))


def _described(packed: ir.Value, like: ir.Value) -> ir.Value:
    assert like.shape is not None
    packed.type, packed.shape = like.type, ir.Shape([1, "real_tokens", like.shape[2]])
    return packed
