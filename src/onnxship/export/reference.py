"""Recording PyTorch's answers, which every file is later held to."""

from __future__ import annotations

import numpy as np

from onnxship.errors import BadInput, OnnxshipError, first_line
from onnxship.export.axes import Shapes
from onnxship.export.network import Network
from onnxship.gate.cases import Case, Cases


def record_answers(network: Network, cases: Cases) -> list[Shapes]:
    """Write one case a batch. Gives the shapes of each one's inputs and outputs."""
    seen = []
    for number, batch in enumerate(network.batches()):
        try:
            outputs = network(batch.inputs)
        except (OnnxshipError, MemoryError):
            raise
        except Exception as error:
            raise BadInput(
                f"{batch.where} makes the model fail in PyTorch ({first_line(error)}). "
                "Remove such rows, or lower --max-length if the input is too long."
            ) from None
        real = {name: mask for name, output in outputs.items() if (mask := batch.real(output)) is not None}
        case = Case.of(batch.group, batch.inputs, outputs, real, batch.truth)
        if broken := [name for name, output in case.expected.items() if np.isnan(output).any()]:
            raise BadInput(
                f"{batch.where} makes PyTorch itself give NaN in {broken[0]}, so there is no right answer to "
                "compare with. Check the checkpoint and that input."
            )
        cases.add(number, case)
        seen.append({name: array.shape for name, array in (batch.inputs | outputs).items()})
    return seen
