"""Removing the reshapes that fused operators make needless, since they take and give all heads together."""

import onnx_ir as ir

from onnxship.core.graph_editing import CONTRIB, has_rank, inputs_of, integers_of, producer_of, swaps_heads


def drop_round_trips(graph: ir.Graph) -> None:
    """Those from [batch, tokens, features] to [batch, heads, tokens, features] and straight back."""
    for joining in [node for node in graph if node.op_type == "Reshape"]:
        back = inputs_of(joining)[0].producer()
        there = inputs_of(back)[0].producer() if back and swaps_heads(back) else None
        parting = producer_of(there.inputs[0], "Reshape") if there and swaps_heads(there) else None
        if not (parting and _keeps_tokens(parting, rank=4) and _keeps_tokens(joining, rank=3)):
            continue
        start, end = inputs_of(parting)[0], joining.outputs[0]
        is_fused = (maker := start.producer()) is not None and maker.domain == CONTRIB
        if (has_rank(start, 3) or (is_fused and start.shape is None)) and not end.is_graph_output():
            start.type, start.shape = start.type or end.type, start.shape or end.shape
            end.replace_all_uses_with(start)


def _keeps_tokens(reshape: ir.Node, rank: int) -> bool:
    """Whether its output has that rank, and the first two axes of its input."""
    if (sizes := integers_of(reshape.inputs[1])) and not reshape.attributes.get_int("allowzero"):
        return len(sizes) == rank and sizes[:2] == [0, 0]
    before, after = inputs_of(reshape)[0].shape, reshape.outputs[0].shape
    return before is not None and after is not None and len(after) == rank and before[:2] == after[:2]
