"""ONNX Runtime's GroupQueryAttention for the self-attention of a decoder.

It appends to the KV cache itself. A caller who binds one buffer as both past and present, as
onnxruntime-genai does, is spared a copy of the whole cache for every token. Other callers see no change.
The model's own mask goes in as the bias, so padding on the left and attention windows stay as they were.
onnxscript's own fusion drops the mask, and matches only one way of building it.
"""

from dataclasses import dataclass, field

import onnx_ir as ir

from onnxship.core.graph_editing import (
    CONTRIB,
    HEADS_SWAPPED,
    Writer,
    constant_of,
    fixed_size,
    has_rank,
    inputs_of,
    producer_of,
    replace_value,
    swaps_heads,
)
from onnxship.core.tensors import MASK, PAST
from onnxship.optimize.passes.exact_pass import ExactPass
from onnxship.runtimes.target import Needs, Trait

LENGTH = 2
"""The axis along which a cache grows."""
HEAD_MULTIPLE, ROTATED_MULTIPLE = 8, 16
"""The operator needs a head's width to be a multiple of the first and, to rotate it too, of the second."""


@dataclass
class _Attention:
    """The values are [batch, heads, tokens, features]."""

    keys: ir.Node
    values: ir.Node
    """Each joins the past and the new tokens."""
    query: ir.Value
    output: ir.Value
    scale: float = 1
    biases: list[ir.Value] = field(default_factory=list)


class FuseCachedAttention(ExactPass):
    """It takes all of a decoder's layers or none, since buffers are shared for all or none."""

    name = "fused cached attention"
    needs = Needs(operators=("GroupQueryAttention",), traits=(Trait.RUNTIME_DECODES,))
    least_speedup = 0  # The search's own loop still copies the cache for each token.

    def apply(self, model: ir.Model) -> bool:
        graph = model.graph
        named = {str(value.name): value for value in (*graph.inputs, *graph.outputs)}
        pairs = [
            (value, named[name.replace(".key", ".value")])
            for name, value in named.items()
            if name.endswith(".key") and value.is_graph_output()
        ]
        attentions = [found for pair in pairs if (found := _attention(*pair))]
        if MASK not in named or not pairs or len(attentions) < len(pairs):
            return False
        fuser = _Fuser(graph, named["input_ids"], named[MASK])
        for attention in attentions:
            fuser.fuse(attention)
        return True


def _attention(keys: ir.Value, values: ir.Value) -> _Attention | None:
    """Follows the scores from the product with the keys, through the softmax, to that with the values."""
    joins = producer_of(keys, "Concat"), producer_of(values, "Concat")
    transposed = _next(keys)
    node = _next(transposed.outputs[0]) if transposed and transposed.op_type == "Transpose" else None
    if not (joins[0] and joins[1] and node and node.op_type == "MatMul" and (query := node.inputs[0])):
        return None
    if query.shape is None and (stacking := producer_of(query, "Reshape")):
        query = inputs_of(stacking)[0]
    found, normalised = _Attention(joins[0], joins[1], query, node.outputs[0]), False
    while (node := _next(found.output)) and values not in node.inputs:
        other = next((it for it in node.inputs if it is not found.output), None)
        if node.op_type == "Softmax":
            normalised = True
        elif node.op_type == "Add" and other and not normalised:
            found.biases.append(other)
        elif node.op_type in ("Mul", "Div") and not found.biases and (factor := _scalar(other)):
            found.scale *= factor if node.op_type == "Mul" else 1 / factor
        elif node.op_type != "Reshape":
            return None
        found.output = node.outputs[0]
    if node is None or not (normalised and found.biases):
        return None
    found.output = node.outputs[0]
    if found.output.shape is None and (unstacking := _next(found.output)):
        found.output = unstacking.outputs[0]
    widths = {fixed_size(value, 3) for value in (found.query, keys, values, found.output)}
    return found if len(widths) == 1 and (widths.pop() or 1) % HEAD_MULTIPLE == 0 else None


class _Fuser:
    def __init__(self, graph: ir.Graph, tokens: ir.Value, mask: ir.Value) -> None:
        """All lengths are taken from the mask, since a shared buffer is longer than the past in it."""
        writer = Writer(graph[0])
        batch, new = writer.Shape(tokens, end=1), writer.Shape(tokens, start=1)
        self._total = writer.Shape(mask, start=1)
        past = writer.Sub(self._total, new)
        for shape in [node for node in graph if _is_past_length(node)]:
            shape.outputs[0].replace_all_uses_with(past)
        last, total, new = (
            writer.Cast(length, to=ir.DataType.INT32)
            for length in (writer.Sub(self._total, 1), self._total, new)
        )
        self._lengths = writer.Expand(last, batch), writer.Squeeze(total)
        self._new = writer.Expand(new, batch)
        self._tables: dict[ir.Value, ir.Value] = {}

    def fuse(self, attention: _Attention) -> None:
        end = _joining_heads(attention.output) or attention.output.producer()
        assert end is not None
        writer = Writer(end)
        (past_keys, keys), (past_values, values) = inputs_of(attention.keys), inputs_of(attention.values)
        query, heads, width = attention.query, fixed_size(attention.query, 1), fixed_size(attention.query, 3)
        of_query, of_keys = (producer_of(value, "RotaryEmbedding") for value in (query, keys))
        cos = sin = positions = None
        can_rotate = width % ROTATED_MULTIPLE == 0
        if can_rotate and of_query and of_keys and of_query.inputs[1:] == of_keys.inputs[1:]:
            (query, positions, *tables), keys = inputs_of(of_query), inputs_of(of_keys)[0]
            cos, sin = (self._padded(writer, table) for table in tables)
        bias, *others = attention.biases
        for other in others:
            bias = writer.Add(bias, other)
        output, *presents = writer.GroupQueryAttention(
            writer.Concat(*(_by_token(writer, value) for value in (query, keys, values)), axis=-1),
            *(None, None, past_keys, past_values, *self._lengths, cos, sin, positions, bias),
            # Without this last input, a batch that has a past could take only one token at a time.
            *(None, None, None, None, None, self._new),
            _domain=CONTRIB,
            _outputs=3,
            num_heads=heads,
            kv_num_heads=fixed_size(past_keys, 1),
            scale=attention.scale,
            do_rotary=int(cos is not None),
        )
        if end.outputs[0] is attention.output:
            output = writer.Transpose(writer.Reshape(output, [0, 0, heads, width]), perm=HEADS_SWAPPED)
        replace_value(end.outputs[0], output)
        for join, present in zip((attention.keys, attention.values), presents, strict=True):
            replace_value(join.outputs[0], present)

    def _padded(self, writer: Writer, angles: ir.Value) -> ir.Value:
        """The table has a row for each new token. The operator demands one for each cached token too."""
        if angles not in self._tables:
            self._tables[angles] = writer.Pad(angles, writer.Concat([0, 0], self._total, [0], axis=0))
        return self._tables[angles]


def _by_token(writer: Writer, by_head: ir.Value) -> ir.Value:
    """As [batch, tokens, features], which is mostly what `by_head` was made of."""
    swap = by_head.producer()
    split = producer_of(swap.inputs[0], "Reshape") if swap and swaps_heads(swap) else None
    if split and has_rank(whole := inputs_of(split)[0], 3):
        return whole
    return writer.Reshape(writer.Transpose(by_head, perm=HEADS_SWAPPED), [0, 0, -1])


def _joining_heads(by_head: ir.Value) -> ir.Node | None:
    """The node that makes it [batch, tokens, features] again."""
    swap = _next(by_head)
    join = _next(swap.outputs[0]) if swap and swaps_heads(swap) else None
    return join if join and join.op_type == "Reshape" and has_rank(join.outputs[0], 3) else None


def _is_past_length(node: ir.Node) -> bool:
    if node.op_type != "Shape" or not str(inputs_of(node)[0].name).startswith(PAST):
        return False
    return (node.attributes.get_int("start"), node.attributes.get_int("end")) == (LENGTH, LENGTH + 1)


def _next(value: ir.Value) -> ir.Node | None:
    """The node that reads it, if there is only one."""
    readers = value.consumers()
    return readers[0] if len(readers) == 1 else None


def _scalar(value: ir.Value | None) -> float | None:
    tensor = constant_of(value)
    return tensor.numpy().item() if tensor is not None and tensor.size == 1 else None
