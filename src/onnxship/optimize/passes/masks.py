"""Reading what an attention mask holds from the nodes that make it."""

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import array_of, constant_of, inputs_of, integers_of, producer_of
from onnxship.core.tensors import MASK

REARRANGING = {"Cast", "Expand", "Flatten", "Gather", "GatherND", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
"""Their output holds only entries of their first input."""
ARITHMETIC = {"And": np.logical_and, "Not": np.logical_not, "Mul": np.multiply, "Sub": np.subtract}


def vanishes(bias: ir.Value | None) -> bool:
    """Whether it is all zeros for every input without padding. An attention window's is not."""
    return bias is not None and bias.dtype in (ir.DataType.FLOAT, None) and _sole_entry(bias) == 0


def is_causal(bias: ir.Value | None) -> bool:
    """Whether its one rule beside the padding is a bound on the keys' positions. The probes confirm it."""
    choice = producer_of(bias, "Where")
    if choice is None or _sole_entry(inputs_of(choice)[1]) != 0:
        return False
    rules = [it for it in _conditions(inputs_of(choice)[0]) if _sole_entry(it) != 1]
    order = producer_of(rules[0], "LessOrEqual") if len(rules) == 1 else None
    return order is not None and counts_positions(order.inputs[0])


def _conditions(allowed: ir.Value) -> list[ir.Value]:
    """Those that must all hold."""
    if node := producer_of(allowed, "Expand"):
        return _conditions(inputs_of(node)[0])
    both = producer_of(allowed, "And")
    return [it for side in inputs_of(both) for it in _conditions(side)] if both else [allowed]


def counts_positions(value: ir.Value | None) -> bool:
    """Whether it is 0, 1, 2 and so on, along one of its axes."""
    while node := producer_of(value, "Unsqueeze"):
        value = node.inputs[0]
    count = producer_of(value, "Range")
    return count is not None and [integers_of(it) for it in count.inputs[::2]] == [[0], [1]]


def _sole_entry(value: ir.Value) -> float | None:
    """The number that fills it when the model's mask is all ones. None if that cannot be told."""
    if value.name == MASK:
        return 1
    if (tensor := constant_of(value)) is not None:
        return array_of(value).item() if tensor.size == 1 else None
    if (node := value.producer()) is None:
        return None
    inputs = inputs_of(node)
    if node.op_type == "GreaterOrEqual":
        return 1 if counts_positions(inputs[0]) and _sole_entry(inputs[1]) == 0 else None
    if node.op_type == "Where":
        chosen = _sole_entry(inputs[0])
        return None if chosen is None else _sole_entry(inputs[1 if chosen else 2])
    if node.op_type in REARRANGING:
        entry = _sole_entry(inputs[0])
        return entry if node.op_type != "Cast" or entry in (0, 1) else None
    entries = []
    for given in inputs if node.op_type in ARITHMETIC else ():
        if (entry := _sole_entry(given)) is None:
            return None
        entries.append(entry)
    return float(ARITHMETIC[node.op_type](*entries)) if entries else None
