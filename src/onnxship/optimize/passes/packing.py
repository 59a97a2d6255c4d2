"""Run the row-wise layers on real tokens only. A batch of real texts is often half padding.

This also keeps padding out of the activation ranges. In an output, a padded position repeats the real one
before it.
"""

import onnx_ir as ir

from onnxship.core.graph_editing import (
    END,
    Writer,
    append_to,
    has_rank,
    inputs_of,
    producer_of,
    replace_value,
)
from onnxship.core.tensors import MASK
from onnxship.optimize.passes.exact_pass import ExactPass
from onnxship.optimize.passes.rowwise import token_inputs
from onnxship.runtimes.target import Needs, Trait

REAL, PLACES = "real_tokens.places", "tokens.places"
"""The names of the indices that pack the tokens, and of those that spread them out again."""
PACKED_AXES = 1, "real_tokens"


class SkipPadding(ExactPass):
    name = "padding skipped"
    needs = Needs(traits=(Trait.ANY_SHAPE,))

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
    real, places = writer.NonZero(kept), writer.Reshape(writer.Sub(counted, 1), writer.Shape(mask))
    real.name, places.name = REAL, PLACES
    return real, places


def gathered_from(node: ir.Node) -> ir.Value | None:
    """What the node packs or spreads out, if it does either."""
    is_ours = node.op_type == "Gather" and inputs_of(node)[1].name in (REAL, PLACES)
    return rows.inputs[0] if is_ours and (rows := producer_of(node.inputs[0], "Flatten")) else None


def keep_rows_apart(graph: ir.Graph, mask: ir.Value, unpadded: ir.Value) -> None:
    """Where `unpadded` holds, packed values become [batch, tokens, features], so no gather changes them."""
    for finding in [node for node in graph if node.outputs[0].name == REAL]:
        writer = Writer(finding)
        shape = writer.Where(unpadded, writer.Shape(mask), [1, -1])
        append_to(finding, "Reshape", shape)
    for value in (value for node in graph for value in node.outputs):
        if value.shape is not None and ir.Shape(value.shape[:2]) == ir.Shape(PACKED_AXES):
            value.shape = ir.Shape(["packed_rows", *value.shape[1:]])


def _described(packed: ir.Value, like: ir.Value) -> ir.Value:
    assert like.shape is not None
    packed.type, packed.shape = like.type, ir.Shape([*PACKED_AXES, like.shape[2]])
    return packed
