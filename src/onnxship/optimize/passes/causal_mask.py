"""Run a decoder's fused attention without a mask. The operator is causal by itself, and faster without one.

The mask also hid the padding. So each row's real tokens are moved in front of its padding, which they then
cannot see, and the next step overwrites that padding in the cache. A cache thus holds a row's real tokens
from its start on.
"""

import onnx_ir as ir

from onnxship.core.graph_editing import END, Writer, input_at, inputs_of
from onnxship.core.tensors import MASK
from onnxship.optimize.passes.exact_pass import ExactPass
from onnxship.optimize.passes.last_logits import from_the_head, gather_tokens
from onnxship.optimize.passes.masks import is_causal
from onnxship.runtimes.target import Needs, Trait

LENGTHS, BIAS = 5, 10
"""Their places among the inputs of GroupQueryAttention."""
BY_TOKEN = "input_ids", "position_ids"


class DropCausalMask(ExactPass):
    name = "causal mask dropped"
    needs = Needs(operators=("GroupQueryAttention",), traits=(Trait.RUNTIME_DECODES,))
    least_speedup = 0  # It gains on longer prompts than the search times.

    def apply(self, model: ir.Model) -> bool:
        graph = model.graph
        named = {str(value.name): value for value in graph.inputs}
        attentions = [node for node in graph if node.op_type == "GroupQueryAttention"]
        plain = attentions and all(is_causal(input_at(node, BIAS)) for node in attentions)
        if not (plain and named.keys() >= set(BY_TOKEN) and (tail := from_the_head(graph.outputs[0]))):
            return False
        readers = {named[name]: list(named[name].uses()) for name in BY_TOKEN}
        writer = Writer(graph[0])
        count = writer.Shape(named["input_ids"], start=1)
        real, first = writer.Cast(named[MASK], to=ir.DataType.INT64), writer.Neg(count)
        # Among equal values, TopK keeps the order.
        _, order = writer.TopK(writer.Slice(real, first, [END], [1]), count, _outputs=2)
        for value, uses in readers.items():
            moved = writer.GatherElements(value, order, axis=1)
            for node, place in uses:
                node.replace_input_with(place, moved)
        cached = writer.ReduceSum(writer.Slice(real, [0], first, [1]), [1], keepdims=0)
        last = writer.Cast(writer.Add(cached, writer.Sub(count, 1)), to=ir.DataType.INT32)
        for node in attentions:
            node.replace_input_with(LENGTHS, last)
            node.replace_input_with(BIAS, None)
        _, places = writer.TopK(order, count, largest=0, _outputs=2)
        tail[0].replace_input_with(0, gather_tokens(Writer(tail[0]), inputs_of(tail[0])[0], places))
        return True
