"""Converting a graph to fp16, except for the nodes that would overflow or underflow.

Inputs and outputs stay fp32. On a CPU, ONNX Runtime computes most fp16 operators in fp32, so right answers
there do not show that nothing overflows on a GPU. We measure the activations' ranges instead.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxship.core.graph_editing import Writer, array_of, constant_of, replace_value, tidy
from onnxship.quantize.recipes.stored import on_disk
from onnxship.runtimes.activations import largest_values

HALF, HALF_TYPE = np.finfo(np.float16), "tensor(float16)"
HEADROOM = 4
# Sums and powers, which PyTorch's autocast also keeps in fp32.
KEPT_IN_FP32 = {"Pow", "Exp", "Log", "Sqrt", "Reciprocal", "CumSum", "ReduceMean", "ReduceSum", "ReduceL2"}
# ONNX Runtime's own operators whose float inputs and outputs are all of one type.
CONTRIB_IN_HALF = {"MatMulNBits", "RotaryEmbedding"}
# These turn a mask's huge negative number back into an ordinary one.
ABSORBING = {"Softmax", "Sigmoid", "Exp", "ReduceMax"}


def to_half(source: Path, cases: Sequence[Path], threads: int) -> tuple[ir.Model, int]:
    """The graph in fp16, and how many of its nodes stay in fp32 because of their range."""
    model = ir.load(source)
    peaks = largest_values(source, ir.DataType.FLOAT, cases, threads)
    peaks |= dict.fromkeys(_holding_masks(model.graph), float("inf"))
    halves: dict[ir.Value, ir.Value] = {}
    out_of_range = 0
    for node in _carrying_activations(model.graph):
        if not (places := _half_places(node, model.opset_imports[""])):
            continue
        floats = [value for place, value in enumerate(node.inputs) if place in places and value is not None]
        if not all(_fits(value, peaks) for value in (*floats, *node.outputs)):
            out_of_range += 1
            continue
        writer = Writer(node)
        for value in (value for value in floats if value not in halves):
            if value.is_initializer():
                weight = on_disk(source.parent, f"{value.name}.fp16", array_of(value).astype(np.float16))
                halves[value] = writer.constant(weight)
            else:
                halves[value] = writer.Cast(value, to=ir.DataType.FLOAT16)
                halves[value].dtype = ir.DataType.FLOAT16
        # With MatMulNBits' int8 activations in fp16, ONNX Runtime 1.21 gives garbage.
        node.attributes.pop("accuracy_level", None)
        half_inputs = {place: halves[value] for place, value in zip(places, floats, strict=True)}
        for old, new in zip(node.outputs, writer.copy_node(node, half_inputs).outputs, strict=True):
            if old.dtype == ir.DataType.FLOAT:
                new.dtype, new.shape = ir.DataType.FLOAT16, old.shape
                halves[restored := writer.to_float(new)] = new
            replace_value(old, restored if old.dtype == ir.DataType.FLOAT else new)
    tidy(model)
    return model, out_of_range


def _carrying_activations(graph: ir.Graph) -> list[ir.Node]:
    """The nodes downstream of float inputs and weights. The rest, masks and position angles, need fp32."""
    carried = {value for value in graph.inputs if value.dtype == ir.DataType.FLOAT}
    carried |= {it for it in graph.initializers.values() if sum(size != 1 for size in it.shape or ()) >= 2}
    nodes = []
    for node in graph:
        if carried.intersection(node.inputs):
            nodes.append(node)
            joins_weights = node.op_type == "Concat"
            carried.update(it for it in node.outputs if it.dtype == ir.DataType.FLOAT or joins_weights)
    return nodes


def _holding_masks(graph: ir.Graph) -> set[str]:
    """The values that a mask's huge fill value can reach, which calibration without padding would miss."""
    reached: set[str] = set()
    for node in graph:
        fed = any(value and value.name in reached for value in node.inputs)
        if node.op_type not in ABSORBING and (fed or _has_huge_scalar(node)):
            reached.update(str(value.name) for value in node.outputs if value.dtype == ir.DataType.FLOAT)
    return reached


def _has_huge_scalar(node: ir.Node) -> bool:
    fills = [field.value for field in node.attributes.values() if field.type == ir.AttributeType.TENSOR]
    scalars = (it for it in (*map(constant_of, node.inputs), *fills) if it is not None and it.size == 1)
    return any(it.dtype == ir.DataType.FLOAT and abs(it.numpy().item()) > float(HALF.max) for it in scalars)


def _half_places(node: ir.Node, opset: int) -> list[int]:
    """The indices of the inputs to cast so that the node runs in fp16. Empty if it must stay in fp32."""
    untyped = any(value is not None and value.dtype is None for value in (*node.inputs, *node.outputs))
    has_graphs = any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())
    if untyped or has_graphs or node.op_type in KEPT_IN_FP32:
        return []
    if node.domain:
        return _float_places(node.inputs) if node.op_type in CONTRIB_IN_HALF else []
    schema = onnx.defs.get_schema(node.op_type, opset)
    takes_half = {it.type_param_str for it in schema.type_constraints if HALF_TYPE in it.allowed_type_strs}
    inputs, outputs = _float_types(node.inputs, schema.inputs), _float_types(node.outputs, schema.outputs)
    places = [place for place, kind in inputs.items() if kind in takes_half]
    return places if set(outputs.values()) <= {inputs[place] for place in places} else []


def _float_places(values: Sequence[ir.Value | None]) -> list[int]:
    return [place for place, value in enumerate(values) if value and value.dtype == ir.DataType.FLOAT]


def _float_types(values: Sequence[ir.Value | None], formal: Sequence[Any]) -> dict[int, str]:
    """The schema's type variable at each float's place. The last formal one may repeat."""
    return {place: formal[min(place, len(formal) - 1)].type_str for place in _float_places(values)}


def _fits(value: ir.Value, peaks: Mapping[str, float]) -> bool:
    """Whether fp16 holds the value. One that is tiny throughout, like a norm's epsilon, would become 0."""
    if constant_of(value) is None:
        peak, headroom = peaks.get(str(value.name), 0.0), HEADROOM
    else:
        peak, headroom = float(np.abs(array_of(value)).max(initial=0)), 1
    return peak == 0 or float(HALF.smallest_normal) * headroom <= peak <= float(HALF.max) / headroom
