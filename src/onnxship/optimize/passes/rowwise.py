"""Recognising row-wise nodes, which treat each token on its own and so can run on fewer tokens."""

import onnx_ir as ir

from onnxship.core.graph_editing import has_rank, input_at, integers_of

ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Neg", "Cast", "Identity"),
    *("Erf", "Gelu", "Relu", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish", "Clip"),
}


def token_inputs(node: ir.Node) -> list[int] | None:
    """For a row-wise node on [batch, tokens, features], the indices of the inputs that have tokens."""
    shape = node.outputs[0].shape
    if node.domain or shape is None or len(shape) != 3 or any(value.uses() for value in node.outputs[1:]):
        return None
    if node.op_type == "MatMul":
        return [0] if has_rank(node.inputs[1], 2) else None
    if node.op_type == "LayerNormalization":
        return [0] if node.attributes.get_int("axis", -1) in (-1, 2) else None
    if node.op_type == "ReduceMean":
        return [0] if integers_of(input_at(node, 1)) in ([-1], [2]) else None
    if node.op_type not in ELEMENTWISE:
        return None
    places = []
    for place, value in enumerate(node.inputs):
        if value is None:
            continue
        if value.shape is None or shape.is_unknown_dim(1):
            return None
        if len(value.shape) == 3 and value.shape[:2] == shape[:2]:
            places.append(place)
        elif any(size != 1 for size in value.shape[:-1]):
            return None
    return places or None
