"""PyTorch's answers, which every file is later held to. They depend on the checkpoint and the rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import BadInput
from onnxship.core.store import cached, share
from onnxship.export.network import Batch, Exportable, Network, Shapes
from onnxship.export.record import Export, ExportSettings, Reference
from onnxship.gate.answers import RAW_VECTORS
from onnxship.gate.cases import Case, Cases

# oneDNN lays the weights out anew for each call, which a few rows do not repay.
FEWEST_ROWS = 32


def reference_answers(
    model: Exportable, checkpoint: Checkpoint, settings: ExportSettings, folder: Path
) -> Reference:
    """Put each network's cases into the export's `folder`."""

    def record(entry: Path) -> Reference:
        axes = {}
        for network in model.networks:  # A later one may read the cases of those before it.
            with OneDnnLinear():
                seen = record_answers(network, Export.cases_in(folder, network.name))
            axes[network.name] = network.name_axes(seen)
        vectors, unasked = model.raw_answers()
        Export.raw_vectors_in(folder).write_bytes(RAW_VECTORS.dump_json(vectors))
        checkpoint.check_unchanged()
        (folder / "cases").rename(entry / "cases")
        notes = [note for network in model.networks for note in network.notes]
        return Reference(axes=axes, notes=[*notes, *model.notes], untested=[*model.untested, *unasked])

    reference = cached(
        Reference, settings.reference_key(checkpoint), record, force=settings.force, quiet=True
    )
    share(reference.folder / "cases", folder / "cases")
    return reference


def record_answers(network: Network, cases: Cases) -> list[Shapes]:
    """Write one case a batch. Gives the shapes of each one's inputs and outputs."""
    seen = []
    for number, batch in enumerate(network.batches()):
        try:
            case = _answered(network, batch)
        except BadInput:
            if batch.optional:
                continue
            raise
        cases.add(number, case)
        batch.on_answer(case.expected)
        if batch.group != "beyond":  # A made-up size says nothing of the axes that the user declared.
            seen.append({name: array.shape for name, array in batch.inputs.items()} | case.header.shapes)
            _check_ranks(seen[0], seen[-1], batch.where)
    return seen


def _check_ranks(first: Shapes, shapes: Shapes, where: str) -> None:
    for name, shape in shapes.items():
        if len(shape) != len(first.get(name, shape)):
            raise BadInput(
                f"{where} gives '{name}' the shape {list(shape)}, and an earlier input {list(first[name])}. "
                "In ONNX, a tensor always has the same number of axes. If squeeze() drops one, name its dim."
            )


def _answered(network: Network, batch: Batch) -> Case:
    with network.blame(batch.where):
        outputs = batch.answer or network(batch.inputs)
    real = {name: mask for name, output in outputs.items() if (mask := batch.real(output)) is not None}
    case = Case.of(batch.group, batch.inputs, outputs, real, batch.truth)
    if broken := [name for name, output in case.expected.items() if np.isnan(output).any()]:
        raise BadInput(
            f"{batch.where} makes PyTorch itself give NaN in {broken[0]}, so there is no right answer to "
            "compare with. Check the checkpoint and that input."
        )
    header = case.header.model_copy(update={"where": batch.where, "raw": batch.raw, "rows": batch.rows})
    return replace(case, header=header, origin=batch.origin)


class OneDnnLinear(torch.overrides.TorchFunctionMode):
    """Sends linear layers to oneDNN, since PyTorch's answers are most of an export's time.

    By default they go to MKL, which uses AVX-512 only on Intel's CPUs and so has half the speed on AMD's.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear and len(args) == 3 and _suits(*args[:2]):
            return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return function(*args, **kwargs or {})


def _suits(given: Tensor, weight: Tensor) -> bool:
    if torch.is_grad_enabled() or not (given.is_cpu and torch.backends.mkl.is_available()):
        return False
    if any(type(it) not in (Tensor, nn.Parameter) or it.dtype != torch.float32 for it in (given, weight)):
        return False
    return weight.ndim == 2 and weight.numel() > 1 << 16 and given.numel() >= FEWEST_ROWS * weight.shape[1]
