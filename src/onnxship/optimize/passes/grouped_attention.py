"""Where several query heads share one cached head, stack the queries, and do not repeat the cache.

The repeated keys and values would be written anew for every token, and grow with the text.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxship.core.graph_editing import KEYS_TRANSPOSED, Writer, integers_of, producer_of, replace_value


class StackQueryHeads(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        stacked = [_stack(node) for node in list(model.graph) if node.op_type == "MatMul"]
        return ir.passes.PassResult(model, modified=any(stacked))


def _stack(product: ir.Node) -> bool:
    """`product` takes the queries and the keys, or the attention weights and the values."""
    left, right = product.inputs
    transpose = producer_of(right, "Transpose", perm=KEYS_TRANSPOSED)
    repeated = transpose.inputs[0] if transpose else right
    cache = _repeated_cache(repeated)
    heads, shared = _heads(left), _heads(cache)
    if not heads or not shared or heads != _heads(repeated):
        return False
    writer = Writer(product)
    stacked = writer.MatMul(
        writer.Reshape(left, [0, shared, -1, 0]),
        writer.Transpose(cache, perm=KEYS_TRANSPOSED) if transpose else cache,
    )
    replace_value(product.outputs[0], writer.Reshape(stacked, [0, heads, -1, 0]))
    return True


def _repeated_cache(value: ir.Value | None) -> ir.Value | None:
    """The cache whose heads `value` repeats, each next to its copies."""
    reshape = producer_of(value, "Reshape")
    expand = reshape and producer_of(reshape.inputs[0], "Expand")
    unsqueeze = expand and producer_of(expand.inputs[0], "Unsqueeze")
    if not unsqueeze or integers_of(unsqueeze.inputs[1]) != [2]:
        return None
    cache = unsqueeze.inputs[0]
    return cache if cache is not None and cache.is_graph_output() else None


def _heads(value: ir.Value | None) -> int | None:
    """Of [batch, heads, tokens, features]."""
    shape = None if value is None else value.shape
    return heads if shape is not None and len(shape) == 4 and isinstance(heads := shape[1], int) else None
