"""What every exact pass states about itself."""

from abc import abstractmethod
from enum import Enum, auto
from typing import ClassVar

import onnx_ir as ir

from onnxship.core.graph_editing import tidy
from onnxship.runtimes.target import Needs


class Gain(Enum):
    """How much of a pass's gain shows in the search, which times one thread on a short input."""

    MEASURED = auto()
    """All of it. The pass is kept if it is faster."""
    UNDERRATED = auto()
    """Little, since it gains most from several threads or long texts. It is kept unless clearly slower."""
    UNSEEN = auto()
    """None. The pass is kept without a timing."""


class ExactPass(ir.passes.InPlacePass):
    """It removes work and changes no answer. The search imports it, so only `apply` imports onnxscript."""

    name: ClassVar[str]
    """What the manifest calls it."""
    needs: ClassVar[Needs] = Needs()
    gain: ClassVar[Gain] = Gain.MEASURED

    @abstractmethod
    def apply(self, model: ir.Model) -> bool:
        """Change the model, and say whether anything matched. Nodes that become unused may be left."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = self.apply(model)
        if modified:
            tidy(model)
        return ir.passes.PassResult(model, modified=modified)
