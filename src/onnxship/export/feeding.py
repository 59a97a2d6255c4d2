"""The rows as users also feed them: in ragged batches, and at the model's full length."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from onnxship.core import progress
from onnxship.gate.cases import BatchedRow, Group, split_tuning
from onnxship.pipelines.base.hub_task import HubTask, Sample
from onnxship.pipelines.selection import Samples, Selection, raw_texts

# With its padding, a batch holds no more than this many inputs of full length, which bounds its memory.
LARGEST_BATCH = 3


def batched_rows(
    task: HubTask[Any], selection: Selection, most: int
) -> Iterator[tuple[Group, Samples, list[BatchedRow]]]:
    """Every row that is scored, in its order. Lengths are mixed, as they are in a queue of requests."""
    scored: dict[Group, Sequence[Sample[Any]]] = {
        "held-out-batch": selection.held_out,
        "tuning-batch": split_tuning(selection.tuning)[1],
    }
    for group, samples in scored.items():
        batch: Samples = []
        rows: list[BatchedRow] = []
        lengths: list[int] = []
        for sample in progress.track(samples, "running PyTorch on batches"):
            alone, truth = task.encode_row(sample)
            padded = len(lengths + alone.lengths) * max(lengths + alone.lengths, default=0)
            if len(batch) == most or (len(batch) > 1 and padded > LARGEST_BATCH * task.lengths.longest):
                yield group, batch, rows
                batch, rows, lengths = [], [], []
            batch.append(sample)
            rows.append(BatchedRow(alone.size, truth))
            lengths += alone.lengths
        if batch:
            yield group, batch, rows


def ragged_pair(task: HubTask[Any], samples: Samples) -> Samples:
    """Two short inputs, of which a batch pads the first."""
    longer, shorter = task.lengths.traced
    return [task.of_length(samples, shorter), task.of_length(samples[::-1], longer)]


def vector_texts(task: HubTask[Any], sample: Sample[Any]) -> dict[str, str]:
    """The texts that the release's tokenizer turns into a test vector. It may not cut where the gate does."""
    cut_sooner = task.max_length != task.tested_length and task.encode([sample]).cut
    return {} if cut_sooner else raw_texts(sample)


def long_inputs(
    task: HubTask[Any], selection: Selection, class_of: Callable[[Sample[Any]], str] = lambda sample: ""
) -> Iterator[tuple[Group, Sample[Any]]]:
    """Rows joined up to the full length, each input from another row on. The search gets half as many.

    Only rows of one class are joined. A mixture has no right answer, so that any rounding would change it.
    """
    made: list[tuple[Group, Sequence[Sample[Any]], int]] = [
        ("held-out-long", selection.held_out, task.long_inputs),
        ("tuning-long", split_tuning(selection.tuning)[1], task.long_inputs // 2),
    ]
    for group, samples, most in made:
        count = min(most, len(samples))
        for number in progress.track(range(count), "running PyTorch at full length"):
            start = number * len(samples) // count
            alike = [
                it for it in (*samples[start:], *samples[:start]) if class_of(it) == class_of(samples[start])
            ]
            yield group, task.of_length(alike, task.lengths.longest)
