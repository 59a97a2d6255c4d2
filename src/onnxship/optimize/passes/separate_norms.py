"""Keep a residual sum apart from the norm that follows it.

ONNX Runtime fuses Add and LayerNormalization when it loads a file, into an operator that on some CPUs
takes twice as long as the two. It leaves Sum alone.
"""

import onnx_ir as ir

from onnxship.optimize.passes.exact_pass import ExactPass
from onnxship.runtimes.target import Needs, Trait


class SeparateNorms(ExactPass):
    name = "norms unfused"
    needs = Needs(traits=(Trait.CPU_KERNELS,), without=(Trait.WEBGPU,))  # WebGPU has no Sum.

    def apply(self, model: ir.Model) -> bool:
        residuals = [node for node in model.graph if _is_normalised_residual(node)]
        for node in residuals:
            node.op_type = "Sum"
        return bool(residuals)


def _is_normalised_residual(node: ir.Node) -> bool:
    computed = all(value is not None and not value.is_initializer() for value in node.inputs)
    normalised = any(after.op_type == "LayerNormalization" for after in node.successors())
    return node.op_type == "Add" and computed and normalised
