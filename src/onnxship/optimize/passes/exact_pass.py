"""What every exact pass states about itself."""

from abc import abstractmethod
from typing import ClassVar

import onnx_ir as ir

from onnxship.core.graph_editing import tidy
from onnxship.runtimes.target import Needs

UNDERRATED = 1 / 1.05
"""For a pass that gains most from several threads or long texts. It is kept unless it is clearly slower."""


class ExactPass(ir.passes.InPlacePass):
    """It removes work and changes no answer. The search imports it, so only `apply` imports onnxscript."""

    name: ClassVar[str]
    """What the manifest calls it."""
    needs: ClassVar[Needs] = Needs()
    least_speedup: ClassVar[float] = 1.02
    """What keeps it in the search, which times one thread on a short input. With 0, it is not timed."""
    comes_last: ClassVar[bool] = False
    """Whether it waits until the graph is quantized, since it hides nodes from the quantizer."""

    @abstractmethod
    def apply(self, model: ir.Model) -> bool:
        """Change the model, and say whether anything matched. Nodes that become unused may be left."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if modified := self.apply(model):
            tidy(model)
        return ir.passes.PassResult(model, modified=modified)
