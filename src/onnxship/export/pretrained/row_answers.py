"""PyTorch's answers to rows of text, without running each alone and again in a batch.

A short text leaves a CPU waiting for the weights, so texts of one length are run together, without padding.
The answer to a padded batch is then put together from those of its rows. Both shortcuts are tried against
the model first, since a model may let a row's neighbours or its padding change its answer.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.core.tensors import MASK, Array, Model, Tensors

TOKENS_AT_ONCE = 512
MOST_BYTES = 64 << 20
# A tenth of what the gate allows an exact file, as a share of the answer's largest value.
ROUNDING = 1e-4

RealPositions = Callable[[Array], Array | None]


class RowAnswers:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._known: dict[bytes, Tensors] = {}
        self._ignores_padding, self._widest_checked = True, 0

    def learn(self, batches: Iterable[Tensors]) -> None:
        """Run these rows, as far as their answers fit in memory. A row that fails is left to be run alone."""
        held, checked = 0, False
        with tolerated("Running rows of one length together"):
            for stack in progress.track(_stacks(batches), "running PyTorch on the samples"):
                together = self._model(_stacked(stack))
                answers = [{name: out[row] for name, out in together.items()} for row in range(len(stack))]
                if len(stack) > 1 and not checked:
                    checked = _agree(self._model(_stacked(stack[-1:])), _stacked(answers[-1:]))
                    if not checked:
                        return
                self._known |= {_key(row): answer for row, answer in zip(stack, answers, strict=True)}
                if (held := held + sum(output.nbytes for output in together.values())) > MOST_BYTES:
                    return

    def answer(self, inputs: Tensors, real: RealPositions) -> Tensors | None:
        """None if the model must be asked. `real` gives the positions of an output that count."""
        rows = [self._known[key] for key in map(_key, _rows(inputs)) if key in self._known]
        if not rows or len(rows) < len(inputs[MASK]):
            return None
        if inputs[MASK].all():
            return _stacked(rows)
        # Some models change their position embedding beyond a length, for every row of the batch.
        if self._ignores_padding and (width := inputs[MASK].shape[1]) > self._widest_checked:
            self._ignores_padding, self._widest_checked = False, width
            with tolerated("Putting a batch together from its rows"):
                self._ignores_padding = _agree(self._model(inputs), _padded(rows, inputs[MASK]), real)
        return _padded(rows, inputs[MASK]) if self._ignores_padding else None


def _rows(inputs: Tensors) -> Iterator[Tensors]:
    """Each row without its padding. There are none unless every input has one value for each token."""
    mask = inputs.get(MASK)
    if mask is not None and mask.ndim == 2 and all(it.shape == mask.shape for it in inputs.values()):
        for row, real in enumerate(mask.astype(bool)):
            yield {name: tensor[row, real] for name, tensor in inputs.items()}


def _key(row: Tensors) -> bytes:
    return b"".join(tensor.tobytes() for tensor in row.values())


def _stacks(batches: Iterable[Tensors]) -> list[list[Tensors]]:
    by_length: dict[int, list[Tensors]] = defaultdict(list)
    for row in (row for inputs in batches for row in _rows(inputs) if row[MASK].size):
        by_length[len(row[MASK])].append(row)
    stacks = []
    for length, rows in by_length.items():
        most = max(TOKENS_AT_ONCE // length, 1)
        stacks += [rows[start : start + most] for start in range(0, len(rows), most)]
    return stacks


def _stacked(rows: list[Tensors]) -> Tensors:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _padded(rows: list[Tensors], mask: Array) -> Tensors:
    """An output whose shape differs between the rows has a value for each token, and zeros for padding."""
    batch = {}
    for name, first in rows[0].items():
        parts = [row[name] for row in rows]
        if all(part.shape == first.shape for part in parts):
            batch[name] = np.stack(parts)
        else:
            batch[name] = np.zeros((*mask.shape, *first.shape[1:]), first.dtype)
            batch[name][mask.astype(bool)] = np.concatenate(parts)
    return batch


def _agree(own: Tensors, other: Tensors, real: RealPositions = lambda output: None) -> bool:
    for name, output in own.items():
        if other[name].shape != output.shape:
            return False
        counted = ... if (mask := real(output)) is None else mask
        ours, theirs = output[counted], other[name][counted]
        if not np.allclose(ours, theirs, rtol=0, atol=ROUNDING * np.abs(ours).max(initial=0)):
            return False
    return True
