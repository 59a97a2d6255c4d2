"""Let the caller ask for the logits of the last tokens only.

A prompt needs no more, and the head is often a fifth of a decoder's work. The input has a default, so
ONNX Runtime does not list it among those that a caller must give.
"""

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import END, Writer, inputs_of
from onnxship.core.tensors import LOGITS_TO_KEEP, MASK, PAST
from onnxship.optimize.passes.exact_pass import UNDERRATED, ExactPass
from onnxship.optimize.passes.rowwise import token_inputs
from onnxship.runtimes.target import Needs, Trait


class KeepLastLogits(ExactPass):
    """As in transformers, `logits_to_keep` is a number of tokens, and 0 keeps all."""

    name = "last logits on request"
    needs = Needs(traits=(Trait.CALLER_DECODES,))
    least_speedup = UNDERRATED

    def apply(self, model: ir.Model) -> bool:
        graph = model.graph
        names = [str(value.name) for value in graph.inputs]
        is_decoder = MASK in names and any(name.startswith(PAST) for name in names)
        tail = _from_the_head(graph.outputs[0]) if is_decoder else []
        if not tail:
            return False
        writer, states = Writer(tail[0]), inputs_of(tail[0])[0]
        graph.inputs.append(count := writer.constant(ir.tensor(np.array([0]), name=LOGITS_TO_KEEP)))
        last = writer.Slice(states, writer.Neg(count), [END], [1])
        last.type, last.shape = states.type, states.shape
        tail[0].replace_input_with(0, last)
        for value in (last, *(node.outputs[0] for node in tail)):
            assert value.shape is not None
            value.shape = ir.Shape([value.shape[0], "kept_length", value.shape[2]])
        return True


def _from_the_head(logits: ir.Value) -> list[ir.Node]:
    """The head's product and what follows it, such as a bias or a soft cap. Empty if that mixes tokens."""
    node = logits.producer()
    places = token_inputs(node) if node else None
    if node is None or not places or len(places) > 1:
        return []
    if node.op_type == "MatMul":
        return [node]
    before = _from_the_head(inputs_of(node)[places[0]])
    return before and [*before, node]
