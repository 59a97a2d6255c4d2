"""A task's rows as users feed them: alone, in ragged batches, and made into harder inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnxship.core import progress
from onnxship.gate.cases import HARDER, BatchedRow, Group, split_tuning
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.selection import Samples, Selection, raw_texts, without_repeats

# With its padding, a batch holds no more than this many inputs of full length, which bounds its memory.
LARGEST_BATCH = 3
KEPT_BYTES = 64 << 20


class Feeding:
    """A subclass makes batches of these inputs. It asks for `rows` first, since the others build on them."""

    def __init__(self, task: HubTask, selection: Selection) -> None:
        self.task, self.reader, self.selection = task, task.reader, selection
        self.notes: list[str] = []
        # All three are by the id of a sample of the selection.
        self.classes: dict[int, str] = {}
        self._alone: dict[int, tuple[BatchedRow, list[int]]] = {}
        self._encoded: dict[int, tuple[Encoded, Any]] = {}
        self._room = KEPT_BYTES

    def drop_repeats(self) -> None:
        self.selection = without_repeats(self.selection, self.encode_row)
        self.notes += self.selection.notes

    def encode_row(self, sample: Sample[Any]) -> tuple[Encoded, Any]:
        """A row of the selection is encoded once, as far as `KEPT_BYTES` hold the tensors."""
        if kept := self._encoded.get(id(sample)):
            return kept
        batch, truth = self.task.encode_row(sample)
        self._room -= sum(array.nbytes for array in batch.tensors.values())
        if self._room >= 0:
            self._encoded[id(sample)] = batch, truth
        return batch, truth

    def calls_for(self, batch: Encoded) -> list[Encoded]:
        """A static target takes one row at a time, and clips of one length. Texts are padded already."""
        if not self.task.settings.fixed_shapes:
            return [batch]
        tensors, lengths, cut = batch.tensors, batch.lengths, batch.cut
        width = next(iter(tensors.values())).shape[1] if self.reader.modality == "audio" else None
        if width and width == max(lengths):
            length = self.task.settings.max_length or self.reader.lengths.typical
            tensors = {name: np.pad(a, ((0, 0), (0, length)))[:, :length] for name, a in tensors.items()}
            lengths, cut = [length] * len(lengths), cut or width > length
        return [
            Encoded({name: a[[row]] for name, a in tensors.items()}, lengths[row : row + 1], cut)
            for row in range(batch.size)
        ]

    def rows(self) -> Iterator[tuple[Group, Sample[Any], Encoded, Any]]:
        """Every row alone, with its truth."""
        rows: list[tuple[Group, Sample[Any]]] = [("held-out", sample) for sample in self.selection.held_out]
        rows += [("tuning", sample) for sample in self.selection.tuning]
        cut = 0
        for group, sample in progress.track(rows, "running PyTorch on the samples"):
            kept = self._encoded.pop(id(sample), None)
            whole, truth = kept or self.task.encode_row(sample)
            self._alone[id(sample)] = BatchedRow(whole.size, truth), whole.lengths
            parts = self.calls_for(whole)
            cut += any(part.cut for part in parts)
            for part in parts:
                yield group, sample, part, truth if len(parts) == 1 and part.cut == whole.cut else None
        if cut:
            self.notes.append(
                f"{cut} of {len(rows)} rows were longer than the gate tests, and were cut for it."
            )

    def batched_rows(self, most: int) -> Iterator[tuple[Group, Samples, list[BatchedRow]]]:
        """Every row that is scored, in its order. Lengths are mixed, as they are in a queue of requests."""
        scored: dict[Group, Sequence[Sample[Any]]] = {"held-out-batch": self.selection.held_out}
        # A clip that fades shows the search what a shared scale does, and at a fraction of the cost.
        if "noisy" not in self.reader.harder_inputs:
            scored["tuning-batch"] = split_tuning(self.selection.tuning)[1]
        largest = LARGEST_BATCH * self.reader.lengths.longest
        for group, samples in scored.items():
            batch: Samples = []
            rows: list[BatchedRow] = []
            lengths: list[int] = []
            for sample in progress.track(samples, "running PyTorch on batches"):
                row, own_lengths = self._alone[id(sample)]
                padded = len(lengths + own_lengths) * max(lengths + own_lengths, default=0)
                if len(batch) == most or (len(batch) > 1 and padded > largest):
                    yield group, batch, rows
                    batch, rows, lengths = [], [], []
                batch.append(sample)
                rows.append(row)
                lengths += own_lengths
            if batch:
                yield group, batch, rows

    def harder_inputs(self) -> Iterator[tuple[Group, Sample[Any]]]:
        """Long or noisy inputs made of the rows, each from another row on. The search gets half.

        Only rows of one class are joined. A mixture has no right answer, so any rounding would change it.
        """
        held_out, scored = self.selection.held_out, split_tuning(self.selection.tuning)[1]
        for hardship, (most, make) in self.reader.harder_inputs.items():
            harder = HARDER[hardship]
            for group, samples, wanted in (
                (harder.held_out, held_out, most),
                (harder.tuning, scored, most // 2),
            ):
                count = min(wanted, len(samples))
                for number in progress.track(range(count), f"running PyTorch {harder.feeding}"):
                    start = number * len(samples) // count
                    turned, own = [*samples[start:], *samples[:start]], self.classes.get(id(samples[start]))
                    yield group, make([sample for sample in turned if self.classes.get(id(sample)) == own])

    def ragged_pair(self, samples: Samples) -> Samples:
        """Two short inputs, of which a batch pads the first."""
        longer, shorter = self.reader.lengths.traced
        return [self.reader.of_length(samples, shorter), self.reader.of_length(samples[::-1], longer)]

    def vector_texts(self, sample: Sample[Any]) -> dict[str, str]:
        """What the release's tokenizer turns into a test vector. It may not cut where the gate does."""
        cut_sooner = self.reader.max_length != self.reader.tested_length and self.reader.encode([sample]).cut
        return {} if cut_sooner else raw_texts(sample)
