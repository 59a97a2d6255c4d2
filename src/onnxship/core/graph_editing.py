"""Small pieces for writing nodes into a graph."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from onnxship.core.tensors import Array

CONTRIB = "com.microsoft"
END = 2**62
"""For Slice, which stops at the end of the axis."""
KEYS_TRANSPOSED, HEADS_SWAPPED = [0, 1, 3, 2], [0, 2, 1, 3]
QUERY, ATTENTION_BIAS = 0, 5
"""Their places among the inputs of MultiHeadAttention."""


class Writer:
    """Writes in front of an existing node, so that the graph stays sorted.

    `writer.Add(a, b)` gives the output of a new Add, as onnxscript's builders do, without their slow import.
    An input may also be a number, a list or an array.
    """

    def __init__(self, before: ir.Node) -> None:
        assert before.graph is not None
        self.graph, self._before = before.graph, before

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def write(*given: Any, _domain: str = "", _outputs: int = 1, **attributes: Any) -> Any:
            inputs = [it if it is None or isinstance(it, ir.Value) else self.constant(it) for it in given]
            node = self._add(ir.node(operator, inputs, attributes, domain=_domain, num_outputs=_outputs))
            return node.outputs[0] if _outputs == 1 else node.outputs

        return write

    def _add(self, node: ir.Node) -> ir.Node:
        self.graph.insert_before(self._before, node)
        self.graph.opset_imports.setdefault(node.domain, 1)
        return node

    def constant(self, content: Any) -> ir.Value:
        """An initializer. A tensor with a name is stored once, however often it is asked for."""
        tensor = content if isinstance(content, ir.TensorProtocol) else ir.tensor(np.asarray(content))
        name = tensor.name or f"constant_{len(self.graph.initializers)}"
        while not tensor.name and name in self.graph.initializers:
            name += "_"
        if name not in self.graph.initializers:
            self.graph.register_initializer(ir.val(name, const_value=tensor))
        return self.graph.initializers[name]

    def copy_node(self, node: ir.Node, changed: Mapping[int, ir.Value]) -> ir.Node:
        """A copy of `node`, with the `changed` inputs at their indices."""
        inputs = [changed.get(place, value) for place, value in enumerate(node.inputs)]
        outputs = len(node.outputs)
        return self._add(
            ir.node(node.op_type, inputs, node.attributes, domain=node.domain, num_outputs=outputs)
        )

    def to_float(self, value: Any) -> ir.Value:
        return self.Cast(value, to=ir.DataType.FLOAT)


def write_windows(writer: Writer, frames: ir.Value, width: int, stride: int, channels: int) -> ir.Value:
    """[batch, frames, channels] as [batch, windows, width * channels], to convolve by a product."""
    starts = writer.Range(0, writer.Sub(writer.Gather(writer.Shape(frames), 1), width - 1), stride)
    places = writer.Add(writer.Unsqueeze(starts, [1]), np.arange(width))
    return writer.Reshape(writer.Gather(frames, places, axis=1), [0, 0, width * channels])


def replace_value(old: ir.Value, new: ir.Value) -> None:
    """`new` takes over the uses, the name and the shape of `old`."""
    name, old.name = old.name, f"{old.name}.replaced"
    new.name, new.type, new.shape = name, old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def append_to(node: ir.Node, operator: str, *others: ir.Value, **attributes: Any) -> ir.Node:
    """Send the node's output through one more operator, on its way to all that use it."""
    last = ir.node(operator, [None, *others], attributes)
    node.append(last)
    replace_value(node.outputs[0], last.outputs[0])
    last.replace_input_with(0, node.outputs[0])
    return last


def tidy(model: ir.Model) -> None:
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(), common.RemoveUnusedOpsetsPass(), common.NameFixPass()
    )(model)


def remove_provenance(model: ir.Model) -> None:
    """Remove the stack traces, and with them the local paths, that exporters leave all over a graph."""
    common.ClearMetadataAndDocStringPass()(model)
    for graph in model.graphs():  # That pass leaves those on the values.
        made = (value for node in graph for value in node.outputs)
        for value in (*graph.inputs, *graph.initializers.values(), *made):
            value.metadata_props.clear()


def producer_of(value: ir.Value | None, operator: str) -> ir.Node | None:
    """The node that makes `value`, if it is such an operator."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type == operator else None


def only_reader(value: ir.Value, operator: str) -> ir.Node | None:
    """The node that reads `value`, if it is such an operator and nothing else does."""
    readers = value.consumers()
    is_only = len(readers) == 1 and not value.is_graph_output()
    return readers[0] if is_only and readers[0].op_type == operator else None


def input_at(node: ir.Node, place: int) -> ir.Value | None:
    """An optional input. None if it is left out."""
    return node.inputs[place] if place < len(node.inputs) else None


def swaps_heads(node: ir.Node | None) -> bool:
    """Whether it turns [batch, heads, tokens, features] into [batch, tokens, heads, features], or back."""
    if node is None or node.op_type != "Transpose":
        return False
    return list(node.attributes.get_ints("perm", [])) == HEADS_SWAPPED


def has_rank(value: ir.Value | None, rank: int) -> bool:
    return value is not None and value.shape is not None and len(value.shape) == rank


def inputs_of(node: ir.Node) -> list[ir.Value]:
    """Without the optional ones that are left out."""
    return [value for value in node.inputs if value is not None]


def integers_of(value: ir.Value | None) -> list[int] | None:
    """A constant's content, as for axes."""
    tensor = constant_of(value)
    return None if tensor is None else tensor.numpy().ravel().tolist()


def constant_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    return None if value is None else ir.convenience.get_const_tensor(value)


def array_of(value: ir.Value) -> Array:
    """The content of a constant. A weight on disk is read anew each time.

    onnx-ir's `numpy()` would keep each such weight mapped in memory, with an open file for each.
    """
    tensor = constant_of(value)
    assert tensor is not None
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor.numpy()
    flat = np.fromfile(tensor.path, tensor.dtype.numpy(), tensor.size, offset=tensor.offset or 0)
    return flat.reshape(tensor.shape.numpy())


def fixed_size(by_head: ir.Value, axis: int) -> int:
    """The size of one axis of a [batch, heads, tokens, features] value, or 0 if it is not fixed."""
    shape = by_head.shape
    return size if shape is not None and len(shape) == 4 and isinstance(size := shape[axis], int) else 0
