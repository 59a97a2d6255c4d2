"""From what an exporter wrote to the plain fp32 graph: standard operators, nothing left to fold."""

import sys

import onnx_ir as ir
import onnxscript.optimizer
from onnx_ir.passes import common
from onnxscript.rewriter import RewritePass

from onnxship.optimize.passes.experts import UnstackExperts
from onnxship.optimize.passes.gelu_order import ReorderGelu
from onnxship.optimize.passes.grouped_attention import StackQueryHeads
from onnxship.optimize.passes.provenance import RemoveProvenance
from onnxship.optimize.passes.rms_norm import DivideByRoot
from onnxship.optimize.passes.spare_state import DropSpareState
from onnxship.optimize.passes.split_attention import SplitCrossAttention

RULES = (DropSpareState, SplitCrossAttention, StackQueryHeads, DivideByRoot, ReorderGelu)


class RemoveUnusedInputs(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        unused = [value for value in model.graph.inputs if not value.uses() and not value.is_graph_output()]
        for value in unused:
            model.graph.inputs.remove(value)
        return ir.passes.PassResult(model, modified=bool(unused))


class NameDerivedWeights(ir.passes.InPlacePass):
    """Name a transposed weight after its source, so that once folded it still shows its layer's name."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        for node in model.graph:
            weight = node.inputs[0] if node.op_type == "Transpose" else None
            if weight is not None and weight.is_initializer() and not node.outputs[0].is_graph_output():
                node.outputs[0].name = f"{weight.name}.T"
        return ir.passes.PassResult(common.NameFixPass()(model).model, modified=True)


def clean(model: ir.Model) -> None:
    NameDerivedWeights()(model)
    # Without a limit on inputs, weight norm and transposed weights fold, which the quantizers need.
    onnxscript.optimizer.optimize_ir(model, input_size_limit=sys.maxsize, should_fold=_unless_tied)
    ir.passes.Sequential(
        UnstackExperts(),
        common.RemoveUnusedNodesPass(),
        # Other nodes may read what a rule matched, so nodes are only removed once they are unused.
        RewritePass([kind.rule(remove_nodes=False) for kind in RULES]),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        RemoveUnusedInputs(),
        RemoveProvenance(),
    )(model)


def _unless_tied(node: ir.Node) -> bool | None:
    """Folding the transpose of a table that is also looked up would store the table twice."""
    table = node.inputs[0] if node.op_type == "Transpose" else None
    return False if table is not None and any(use.op_type == "Gather" for use in table.consumers()) else None
