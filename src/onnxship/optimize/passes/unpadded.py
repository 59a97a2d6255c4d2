"""A shortcut around attention for inputs without padding, such as one long text.

Such an input needs no mask, and without one ONNX Runtime uses its flash attention. Nor does it need the
gathers that skip padding. Each attention becomes an If with both ways. The products stay outside it, so
their weights are stored and packed once.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import ATTENTION_BIAS, Writer, input_at, inputs_of, replace_value
from onnxship.core.tensors import MASK
from onnxship.optimize.passes.exact_pass import UNDERRATED, ExactPass
from onnxship.optimize.passes.masks import vanishes
from onnxship.optimize.passes.packing import REAL, gathered_from, keep_rows_apart
from onnxship.runtimes.target import Needs, Trait

AROUND_ATTENTION = {
    *("Concat", "Expand", "Flatten", "Gather", "Reshape", "Shape", "Slice", "Split", "Squeeze", "Transpose"),
    "RotaryEmbedding",
}
UNPADDED, PADDED = "unpadded", "padded"
"""The names of an If's two ways."""


class BranchOnPadding(ExactPass):
    name = "unpadded shortcut"
    needs = Needs(operators=("MultiHeadAttention",), traits=(Trait.CPU_KERNELS,), without=(Trait.WEBGPU,))
    least_speedup = UNDERRATED
    comes_last = True

    def apply(self, model: ir.Model) -> bool:
        graph = model.graph
        mask = next((value for value in graph.inputs if value.name == MASK), None)
        attentions = [node for node in graph if node.op_type == "MultiHeadAttention"]
        ends = [_end_of(node) for node in attentions if not any(it.uses() for it in node.outputs[1:])]
        regions = [it for it in _feeding(ends, AROUND_ATTENTION.__contains__) if any(map(_is_spared, it))]
        if mask is None or not regions:
            return False
        writer = Writer(graph[0])
        unpadded = writer.Equal(writer.ReduceProd(writer.Cast(mask, to=ir.DataType.INT64), keepdims=0), 1)
        keep_rows_apart(graph, mask, unpadded)
        makers = _mask_makers([node for region in regions for node in region])
        for region in regions:
            _branch(region, unpadded, _shortcut(region))
        for region in _feeding(
            [node for node in makers if _serves_only_padding(node)], lambda operator: True
        ):
            _branch(region, unpadded, _stand_in(region[-1].outputs[0]))
        return True


def _mask_makers(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """The other nodes that give these a mask which is all zeros without padding."""
    masks = filter(vanishes, dict.fromkeys(value for node in nodes for value in inputs_of(node)))
    return [maker for mask in masks if mask.shape and (maker := mask.producer()) and maker not in nodes]


def _serves_only_padding(node: ir.Node) -> bool:
    return all(reader.graph is not None and reader.graph.name == PADDED for reader in node.successors())


def _end_of(attention: ir.Node) -> ir.Node:
    """The gather that packs its output, if there is one."""
    node = attention
    while len(after := node.outputs[0].consumers()) == 1 and after[0].op_type in AROUND_ATTENTION:
        if node.outputs[0].is_graph_output():
            break
        node = after[0]
        if gathered_from(node) and inputs_of(node)[1].name == REAL:
            return node
    return attention


def _feeding(ends: Collection[ir.Node], may_move: Callable[[str], bool]) -> list[list[ir.Node]]:
    """For each end, the nodes that serve nothing else, in their order and with the end last."""
    owners = {end: end for end in ends}
    nodes = list(next(iter(ends)).graph or ()) if ends else []
    for node in reversed(nodes):
        served = {owners.get(reader) for reader in node.successors()}
        is_inside = not any(value.is_graph_output() for value in node.outputs)
        moves = node.op_type == "MultiHeadAttention" or may_move(node.op_type)
        if node not in owners and len(served) == 1 and (owner := served.pop()) and is_inside and moves:
            owners[node] = owner
    return [[node for node in nodes if owners.get(node) is end] for end in ends]


def _is_spared(node: ir.Node) -> bool:
    return gathered_from(node) is not None or _has_idle_mask(node)


def _has_idle_mask(node: ir.Node) -> bool:
    return node.op_type == "MultiHeadAttention" and vanishes(input_at(node, ATTENTION_BIAS))


def _shortcut(region: Sequence[ir.Node]) -> list[ir.Node]:
    """Copies of the nodes that an input without padding needs."""
    copies: dict[ir.Value | None, ir.Value] = {}
    nodes = []
    for node in region:
        if source := gathered_from(node):
            copies[node.outputs[0]] = copies.get(source, source)
            continue
        inputs = [copies.get(value, value) for value in node.inputs]
        if _has_idle_mask(node):
            inputs[ATTENTION_BIAS] = None
        outputs = [ir.Value(name=it.name, type=it.type, shape=it.shape) for it in node.outputs]
        nodes.append(ir.node(node.op_type, inputs, node.attributes, domain=node.domain, outputs=outputs))
        copies |= zip(node.outputs, outputs, strict=True)
    needed = {copies[region[-1].outputs[0]].producer()}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.predecessors())
        else:
            node.resize_inputs(0)
    return [node for node in nodes if node in needed]


def _stand_in(mask: ir.Value) -> list[ir.Node]:
    """An If must give a value in both ways, though nothing reads this one."""
    assert mask.shape is not None
    mask.shape = ir.Shape([size if isinstance(size, int) else None for size in mask.shape])
    zeros = np.zeros([size if isinstance(size, int) else 1 for size in mask.shape], np.float32)
    return [ir.node("Constant", [], {"value": ir.tensor(zeros)}, outputs=[ir.Value(name=mask.name)])]


def _branch(region: Sequence[ir.Node], unpadded: ir.Value, shortcut: Sequence[ir.Node]) -> None:
    """Put an If in the region's place. The region becomes its way for padded inputs."""
    graph, result = region[-1].graph, region[-1].outputs[0]
    assert graph is not None
    result.dtype = shortcut[-1].outputs[0].dtype = ir.DataType.FLOAT
    region[-1].append(choice := ir.node("If", [unpadded]))
    replace_value(result, choice.outputs[0])
    graph.remove(region)
    for branch, name, nodes in (("then_branch", UNPADDED, shortcut), ("else_branch", PADDED, region)):
        # Whoever loads the file and adds nodes may give those any plain name, and no name may occur twice.
        for value in (value for node in nodes for value in node.outputs):
            value.name = f"{value.name}.{name}"
        way = ir.Graph([], nodes[-1].outputs[:1], nodes=nodes, name=name)
        choice.attributes.add(ir.AttrGraph(branch, way))
