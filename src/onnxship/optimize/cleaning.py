"""From what an exporter wrote to the plain fp32 graph: standard operators, nothing left to fold."""

import sys
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir
import onnxscript.optimizer
from onnx_ir.passes import common
from onnxscript.rewriter import RewritePass

from onnxship.core.graph_editing import Writer, array_of, inputs_of, remove_provenance
from onnxship.optimize.passes.channel_norm import FoldChannelNorm
from onnxship.optimize.passes.empty_mask import DropEmptyMask
from onnxship.optimize.passes.experts import unstack_experts
from onnxship.optimize.passes.gelu_order import ReorderGelu
from onnxship.optimize.passes.grouped_attention import StackQueryHeads
from onnxship.optimize.passes.joined_weights import separate_weights
from onnxship.optimize.passes.rms_norm import DivideByRoot
from onnxship.optimize.passes.spare_state import DropSpareState
from onnxship.optimize.passes.split_attention import SplitCrossAttention

RULES = (
    DropSpareState,
    SplitCrossAttention,
    StackQueryHeads,
    DivideByRoot,
    ReorderGelu,
    DropEmptyMask,
    FoldChannelNorm,
)


def clean(model: ir.Model) -> None:
    graph = model.graph
    _transpose_weights(graph)
    # Without a limit on inputs, weight norm and the like fold, which the quantizers need.
    onnxscript.optimizer.optimize_ir(
        model, input_size_limit=sys.maxsize, should_fold=lambda node: False if _is_tied(node) else None
    )
    unstack_experts(graph)
    separate_weights(graph)
    common.RemoveUnusedNodesPass()(model)
    # Other nodes may read what a rule matched, so nodes are only removed once they are unused.
    RewritePass([kind.rule(remove_nodes=False) for kind in RULES])(model)
    common.IdentityEliminationPass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    for unused in [value for value in graph.inputs if not value.uses() and not value.is_graph_output()]:
        graph.inputs.remove(unused)
    remove_provenance(model)


def _transpose_weights(graph: ir.Graph) -> None:
    """onnxscript would fold them all at once. Here each is made when it is saved, so one is in memory."""
    for node in [node for node in graph if node.op_type == "Transpose"]:
        (weight,), (transposed,) = inputs_of(node), node.outputs
        tensor = weight.const_value if weight.is_initializer() else None
        if tensor is None or transposed.is_graph_output() or _is_tied(node):
            continue
        order = node.attributes.get_ints("perm") or range(len(tensor.shape))[::-1]
        shape = ir.Shape([tensor.shape.numpy()[axis] for axis in order])
        name = f"{weight.name}.T" + ("" if list(order) == [1, 0] else "".join(map(str, order)))
        lazy = ir.LazyTensor(partial(_transposed, weight, order), tensor.dtype, shape, name=name)
        transposed.replace_all_uses_with(Writer(node).constant(lazy))
        graph.remove(node, safe=True)


def _transposed(weight: ir.Value, order: Sequence[int]) -> ir.TensorProtocol:
    return ir.tensor(np.ascontiguousarray(array_of(weight).transpose(order)))


def _is_tied(node: ir.Node) -> bool:
    """Folding the transpose of a table that is also looked up would store the table twice."""
    table = node.inputs[0] if node.op_type == "Transpose" else None
    return table is not None and any(use.op_type == "Gather" for use in table.consumers())
