"""Write a group norm with one channel a group, as wav2vec2 has it, as the one operator that it is.

Exporters apply any group norm's weight and bias apart, in two more passes over the model's largest tensor.
"""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import RewriteRuleClassBase

from onnxship.core.graph_editing import array_of, constant_of, has_rank, integers_of


class FoldChannelNorm(RewriteRuleClassBase):
    def pattern(self, op: Any, x: Any, groups: Any, ones: Any, zeros: Any, weight: Any, bias: Any) -> Any:
        normed = op.InstanceNormalization(op.Reshape(x, groups), ones, zeros, _outputs=["normed"])
        return op.Add(op.Mul(op.Reshape(normed, op.Shape(x)), weight), bias)

    def check(
        self, op: Any, x: Any, groups: Any, ones: Any, zeros: Any, weight: Any, bias: Any, **_: Any
    ) -> Any:
        if not has_rank(x, 3) or any(constant_of(it) is None for it in (ones, zeros, weight, bias)):
            return False
        channels = x.shape[1]
        by_channel = all(array_of(it).shape == (channels, 1) for it in (weight, bias))
        is_plain = (array_of(ones) == 1).all() and not array_of(zeros).any()
        return bool(by_channel and is_plain and integers_of(groups) == [0, channels, -1])

    def rewrite(self, op: Any, x: ir.Value, weight: ir.Value, bias: ir.Value, normed: Any, **_: Any) -> Any:
        flat = (op.Constant(value=ir.tensor(array_of(it).ravel())) for it in (weight, bias))
        return op.InstanceNormalization(x, *flat, **normed.producer().attributes)
