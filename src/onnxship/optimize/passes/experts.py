"""Give each expert of a mixture a weight of its own, so that the recipes find it as a linear layer.

The exporter keeps all of a layer's experts in one tensor and splits it in the graph, which is not folded.
"""

import onnx_ir as ir

from onnxship.core.graph_editing import Writer, array_of, integers_of


def unstack_experts(graph: ir.Graph) -> None:
    for split, stack in [(node, stack) for node in graph if (stack := _stacked_weights(node))]:
        for number, (part, weight) in enumerate(zip(split.outputs, array_of(stack), strict=True)):
            own = ir.tensor(weight, name=f"{stack.name}.{number}")
            for squeeze in part.consumers():
                squeeze.outputs[0].replace_all_uses_with(Writer(split).constant(own))


def _stacked_weights(node: ir.Node) -> ir.Value | None:
    """The constant [experts, inputs, outputs] of which `node` makes a matrix for each expert."""
    stack = node.inputs[0] if node.op_type == "Split" and not node.attributes.get_int("axis", 0) else None
    if stack is None or not stack.is_initializer() or stack.shape is None or len(stack.shape) != 3:
        return None
    squeezed = all(
        after.op_type == "Squeeze" and integers_of(after.inputs[-1]) == [0] for after in node.successors()
    )
    return stack if squeezed and stack.shape[0] == len(node.outputs) else None
