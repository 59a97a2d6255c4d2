"""Computing the logits of the last tokens only.

A prompt needs no more, and the head is often a fifth of a decoder's work. The input that says how many has a
default, so ONNX Runtime does not list it among those that a caller must give.
"""

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import END, Writer, append_to, inputs_of
from onnxship.core.manifest import ONLY_LAST_LOGITS
from onnxship.core.tensors import LOGITS_TO_KEEP, MASK, PAST
from onnxship.optimize.passes.exact_pass import UNDERRATED, ExactPass
from onnxship.optimize.passes.rowwise import token_inputs
from onnxship.runtimes.target import Needs, Trait


class KeepLastLogits(ExactPass):
    """As in transformers, `logits_to_keep` is a number of tokens, and 0 keeps all."""

    name = "last logits on request"
    needs = Needs(traits=(Trait.CALLER_DECODES,))
    least_speedup = UNDERRATED
    default = 0

    def apply(self, model: ir.Model) -> bool:
        graph = model.graph
        named = {str(value.name): value for value in graph.inputs}
        is_decoder = MASK in named and any(name.startswith(PAST) for name in named)
        tail = from_the_head(graph.outputs[0]) if is_decoder else []
        if not tail:
            return False
        writer, states = Writer(tail[0]), inputs_of(tail[0])[0]
        count = writer.constant(ir.tensor(np.array([self.default]), name=LOGITS_TO_KEEP))
        graph.inputs.append(count)
        last = self._last(writer, states, writer.Neg(count), named[MASK])
        last.type, last.shape = states.type, states.shape
        tail[0].replace_input_with(0, last)
        for value in (last, *(node.outputs[0] for node in tail)):
            assert value.shape is not None
            value.shape = ir.Shape([value.shape[0], "kept_length", value.shape[2]])
        return True

    def _last(self, writer: Writer, states: ir.Value, first: ir.Value, mask: ir.Value) -> ir.Value:
        return writer.Slice(states, first, [END], [1])


class OnlyLastLogits(KeepLastLogits):
    """For onnxruntime-genai, which gives no `logits_to_keep`, and pads its prompts on the right.

    It expects one token's logits only if the graph declares that shape. ONNX Runtime still gives more to a
    caller who asks, which lets the search and the gate score a whole text in one call.
    """

    name = ONLY_LAST_LOGITS
    needs = Needs(traits=(Trait.RUNTIME_DECODES,))
    least_speedup = 0  # It changes the file's output, which must not depend on a timing.
    default = 1

    def apply(self, model: ir.Model) -> bool:
        if not super().apply(model) or not (head := model.graph.outputs[0].producer()):
            return False
        logits = append_to(head, "Identity").outputs[0]
        assert logits.shape is not None
        logits.shape = ir.Shape([logits.shape[0], 1, logits.shape[2]])
        return True

    def _last(self, writer: Writer, states: ir.Value, first: ir.Value, mask: ir.Value) -> ir.Value:
        """A row's last real token stands in for the padding after it."""
        count = writer.Shape(states, start=1, end=2)
        real = writer.Slice(writer.Cast(mask, to=ir.DataType.INT64), writer.Neg(count), [END], [1])
        places = writer.Slice(writer.Range(0, writer.Squeeze(count), 1), first, [END])
        last_real = writer.ArgMax(real, axis=1, select_last_index=1)
        return gather_tokens(writer, states, writer.Min(places, last_real))


def gather_tokens(writer: Writer, states: ir.Value, places: ir.Value) -> ir.Value:
    """Of each row of `states`, the tokens at that row's `places`."""
    gathered = writer.GatherND(states, writer.Unsqueeze(places, [2]), batch_dims=1)
    gathered.type, gathered.shape = states.type, states.shape
    return gathered


def from_the_head(logits: ir.Value) -> list[ir.Node]:
    """The head's product and what follows it, such as a bias or a soft cap. Empty if that mixes tokens."""
    node = logits.producer()
    places = token_inputs(node) if node else None
    if node is None or not places or len(places) > 1:
        return []
    if node.op_type == "MatMul":
        return [node]
    before = from_the_head(inputs_of(node)[places[0]])
    return before and [*before, node]
