"""A task's samples as the batches that PyTorch answers: probes of untraced shapes, rows and test vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.tensors import Model, Tensors
from onnxship.export.feeding import batched_rows, long_inputs, ragged_pair, vector_texts
from onnxship.export.network import Batch
from onnxship.export.pretrained.row_answers import RowAnswers
from onnxship.gate.cases import Group, split_tuning
from onnxship.pipelines.base.hub_task import Encoded, HubTask, Sample
from onnxship.pipelines.base.text import Text
from onnxship.pipelines.selection import Selection, builtin_samples, raw_texts

RAGGED_BATCHES = 4
SHORTEST_TEXTS = 8
"""A single word may get scores so near zero that even a negated answer is close to them."""
TEXT_VECTORS = 3
USUAL_BATCH = 8


class Batches:
    def __init__(self, task: HubTask[Any], selection: Selection, model: Model | None = None) -> None:
        """With the `model`, rows of text come with their answers, which is quicker than asking for each."""
        self._task, self._selection = task, selection
        self._static = task.settings.target.fixed_shapes
        # Where an output has a length of its own, as speech has, a batch pads it to its longest row's.
        by_row = task.modality == "text" and not (self._static or task.output_axes)
        self._answers = RowAnswers(model) if model and by_row else None
        self._classes: dict[int, str] = {}
        self.notes: list[str] = []

    def traced(self) -> Tensors:
        lengths = self._task.lengths.traced[: 1 if self._static else None]
        return self._encode([self._of_length(length) for length in lengths]).tensors

    def __iter__(self) -> Iterator[Batch]:
        yield from self._probes()
        yield from self._tuning_probes()
        if self._answers:
            rows = *self._selection.held_out, *self._selection.tuning
            self._answers.learn(self._task.encode_row(sample)[0].tensors for sample in rows)
        for batch in chain(self._rows(), self._as_users_feed_them()):
            known = self._answers.answer(batch.inputs, batch.real) if self._answers else None
            yield replace(batch, answer=known)
        yield from self._vectors()

    def _probes(self) -> Iterator[Batch]:
        samples, lengths = self._selection.held_out, self._task.lengths
        if self._reaches_the_model(lengths.shortest):
            for start in range(min(len(samples), SHORTEST_TEXTS if self._task.modality == "text" else 1)):
                yield self._as_row("shortest", self._task.of_length(samples[start:], lengths.shortest))
        yield from self._timed()
        if self._reaches_the_model(lengths.longest):
            yield self._as_row("longest", self._of_length(lengths.longest))
        for start in range(0, 0 if self._static else min(len(samples), 2 * RAGGED_BATCHES), 2):
            short = self._task.of_length(samples[start:], lengths.traced[1] + start % 4 // 2)
            yield self._batch("ragged", [samples[start], short, samples[(start + 1) % len(samples)]])

    def _tuning_probes(self) -> Iterator[Batch]:
        """A recipe that has seen only short texts fits those, and can be far worse on long ones."""
        task, lengths = self._task, self._task.lengths
        calibrating, scored = split_tuning(self._selection.tuning)
        if scored and self._reaches_the_model(lengths.shortest):
            yield self._as_row("tuning-probe", task.of_length(scored[::-1], lengths.shortest))
        if calibrating and task.modality == "text":
            yield self._batch("calibration", [task.of_length(calibrating, lengths.longest)])
            yield self._batch("calibration", [task.of_length(calibrating[::-1], lengths.typical)])

    def _timed(self) -> Iterator[Batch]:
        task, tuning = self._task, self._selection.tuning
        rows, length = task.settings.batch_shape or (1, task.lengths.typical)
        if length and not task.lengths.shortest <= length <= task.lengths.longest:
            raise BadInput(
                f"--batch asks for a length of {length}, and the model is given {task.lengths.shortest} to "
                f"{task.lengths.longest}. Change --batch or --max-length."
            )
        real = self._selection.held_out
        yield self._batch(
            "typical", [self._of_length(length)] * rows if length else list(islice(cycle(real), rows))
        )
        if task.modality == "text" and not (task.settings.batch_shape or self._static):
            yield self._batch("batch", list(islice(cycle(tuning or real), USUAL_BATCH)))

    def _rows(self) -> Iterator[Batch]:
        rows: list[tuple[Group, Sample[Any]]] = [("held-out", sample) for sample in self._selection.held_out]
        rows += [("tuning", sample) for sample in self._selection.tuning]
        cut = 0
        for group, sample in progress.track(rows, "running PyTorch on the samples"):
            whole, truth = self._task.encode_row(sample)
            parts = self._for_target(whole)
            cut += any(part.cut for part in parts)
            for part in parts:
                label = truth if len(parts) == 1 and part.cut == whole.cut else None
                yield Batch(
                    group,
                    part.tensors,
                    sample.where,
                    label,
                    partial(self._task.scored_positions, part),
                    raw=raw_texts(sample),
                    on_answer=partial(self._keep_class, sample),
                )
        if cut:
            self.notes.append(
                f"{cut} of {len(rows)} rows were longer than the gate tests, and were cut for it."
            )

    def _keep_class(self, sample: Sample[Any], answer: Tensors) -> None:
        self._classes[id(sample)] = self._task.measure.class_of(answer)

    def _as_users_feed_them(self) -> Iterator[Batch]:
        task = self._task
        for group, sample in long_inputs(task, self._selection, lambda it: self._classes.get(id(it), "")):
            yield self._as_row(group, sample)
        for group, samples, rows in () if self._static else batched_rows(task, self._selection, USUAL_BATCH):
            encoded = task.encode_rows(samples)
            real = partial(task.scored_positions, encoded)
            yield Batch(group, encoded.tensors, samples[0].where, real=real, rows=rows)

    def _vectors(self) -> Iterator[Batch]:
        """Built-in samples, since test vectors are published. A sound or a picture is large: one serves."""
        task, public = self._task, builtin_samples(self._task, self._selection)
        samples = public[:TEXT_VECTORS]
        if task.modality == "text":
            if self._static and samples:
                samples.append(_too_long(samples[0], task.lengths.longest))
        elif samples:
            samples = [task.of_length(public, task.lengths.traced[1])]
        for sample in (*samples, *self._selection.held_out[: task.settings.share_rows]):
            yield replace(self._vector([sample]), raw=vector_texts(task, sample))
        if public and task.modality in ("text", "audio") and not self._static:
            short, long = pair = ragged_pair(task, public)
            if self._shapes(short) != self._shapes(long):  # Some extractors give all clips one length.
                yield self._vector(pair)

    def _vector(self, samples: Sequence[Sample[Any]]) -> Batch:
        batch = self._batch("vector", samples)
        rounded = {name: a.round(3) if a.dtype.kind == "f" else a for name, a in batch.inputs.items()}
        return replace(batch, inputs=rounded, optional=True)

    def _shapes(self, sample: Sample[Any]) -> list[tuple[int, ...]]:
        return [tensor.shape for tensor in self._encode([sample]).tensors.values()]

    def _reaches_the_model(self, length: int) -> bool:
        """A processor that gives all pictures one size turns a small one into a blurred one: no new shape."""
        if self._task.modality != "image":
            return True
        return self._shapes(self._of_length(length)) != self._shapes(
            self._of_length(self._task.lengths.typical)
        )

    def _of_length(self, length: int) -> Sample[Any]:
        return self._task.of_length(self._selection.held_out, length)

    def _as_row(self, group: Group, sample: Sample[Any]) -> Batch:
        """A made-up input, of whose answer only the positions count that would in a real row."""
        whole, truth = self._task.encode_row(sample)
        part = self._for_target(whole)[0]
        return Batch(group, part.tensors, sample.where, truth, partial(self._task.scored_positions, part))

    def _batch(self, group: Group, samples: Sequence[Sample[Any]]) -> Batch:
        encoded = self._encode(samples)
        return Batch(
            group, encoded.tensors, samples[0].where, real=partial(self._task.real_positions, encoded)
        )

    def _encode(self, samples: Sequence[Sample[Any]]) -> Encoded:
        return self._for_target(self._task.encode(samples))[0]

    def _for_target(self, batch: Encoded) -> list[Encoded]:
        """A static target takes one row at a time, and clips of one length. Texts are padded already."""
        if not self._static:
            return [batch]
        tensors, lengths, cut = batch.tensors, batch.lengths, batch.cut
        if self._task.modality == "audio" and (width := next(iter(tensors.values())).shape[1]) == max(
            lengths
        ):
            length = self._task.settings.max_length or self._task.lengths.typical
            tensors = {name: np.pad(a, ((0, 0), (0, length)))[:, :length] for name, a in tensors.items()}
            lengths, cut = [length] * len(lengths), cut or width > length
        return [
            Encoded({name: a[[row]] for name, a in tensors.items()}, lengths[row : row + 1], cut)
            for row in range(batch.size)
        ]


def _too_long(sample: Sample[Any], tokens: int) -> Sample[Any]:
    """So that an app can test how it cuts a text."""

    def repeated(text: str) -> str:
        return " ".join([text] * tokens)[: 12 * tokens]

    if isinstance(given := sample.input, Text):
        return Sample(given._replace(first=repeated(given.first)), sample.where)
    return Sample(given | {name: repeated(text) for name, text in raw_texts(sample).items()}, sample.where)
