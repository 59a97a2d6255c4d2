"""A task's samples as the batches that PyTorch answers: probes of untraced shapes, rows and test vectors."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.core.tensors import Model, Tensors
from onnxship.export.axes import Axes, Shapes, infer_axes
from onnxship.export.feeding import Feeding
from onnxship.export.network import Batch
from onnxship.export.pretrained.row_answers import RowAnswers
from onnxship.gate.cases import Group, split_tuning
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.readers.text import Text
from onnxship.pipelines.selection import Selection, builtin_samples, raw_texts

RAGGED_BATCHES = 4
SHORTEST_TEXTS = 8
"""A single word may get scores so near zero that even a negated answer is close to them."""
TEXT_VECTORS = 3
USUAL_BATCH = 8


class Batches(Feeding):
    def __init__(self, task: HubTask, selection: Selection) -> None:
        super().__init__(task, selection)
        self._static, self._of_text = task.settings.fixed_shapes, task.reader.modality == "text"
        self._answers: RowAnswers | None = None

    def answer_with(self, model: Model) -> None:
        """Rows of text then come with their answers, which is quicker than asking for each."""
        # Where an output has a length of its own, as speech has, a batch pads it to its longest row's.
        if self._of_text and not (self._static or self.reader.output_axes):
            self._answers = RowAnswers(model)

    def traced(self) -> Tensors:
        lengths = self.reader.lengths.traced[: 1 if self._static else None]
        return self._encode([self._of_length(length) for length in lengths]).tensors

    def name_axes(self, inputs: Collection[str], seen: list[Shapes]) -> Axes:
        return infer_axes(seen, inputs, self.reader.input_axes, self.reader.output_axes)

    def __iter__(self) -> Iterator[Batch]:
        yield from self._probes()
        yield from self._tuning_probes()
        if self._answers:
            rows = *self.selection.held_out, *self.selection.tuning
            self._answers.learn(self.encode_row(sample)[0].tensors for sample in rows)
        for batch in chain(self._rows(), self._as_users_feed_them()):
            known = self._answers.answer(batch.inputs, batch.real) if self._answers else None
            yield replace(batch, answer=known)
        yield from self._vectors()

    def _probes(self) -> Iterator[Batch]:
        samples, lengths = self.selection.held_out, self.reader.lengths
        if self._reaches_the_model(lengths.shortest):
            for start in range(min(len(samples), SHORTEST_TEXTS if self._of_text else 1)):
                yield self._as_row("shortest", self.reader.of_length(samples[start:], lengths.shortest))
        yield from self._timed()
        if self._reaches_the_model(lengths.longest):
            yield self._as_row("longest", self._of_length(lengths.longest))
        for start in range(0, 0 if self._static else min(len(samples), 2 * RAGGED_BATCHES), 2):
            short = self.reader.of_length(samples[start:], lengths.traced[1] + start % 4 // 2)
            yield self._batch("ragged", [samples[start], short, samples[(start + 1) % len(samples)]])

    def _tuning_probes(self) -> Iterator[Batch]:
        """A recipe that has seen only short texts fits those, and can be far worse on long ones."""
        reader, lengths = self.reader, self.reader.lengths
        calibrating, scored = split_tuning(self.selection.tuning)
        if scored and self._reaches_the_model(lengths.shortest):
            yield self._as_row("tuning-probe", reader.of_length(scored[::-1], lengths.shortest))
        if calibrating and self._of_text:
            yield self._batch("calibration", [reader.of_length(calibrating, lengths.longest)])
            yield self._batch("calibration", [reader.of_length(calibrating[::-1], lengths.typical)])

    def _timed(self) -> Iterator[Batch]:
        real, lengths, asked = self.selection.held_out, self.reader.lengths, self.task.settings.batch_shape
        rows, length = asked or (1, lengths.typical)
        if length and not lengths.shortest <= length <= lengths.longest:
            raise BadInput(
                f"--batch asks for a length of {length}, and the model is given {lengths.shortest} to "
                f"{lengths.longest}. Change --batch or --max-length."
            )
        timed = [self._of_length(length)] if length else real
        yield self._batch("typical", list(islice(cycle(timed), rows)))
        if self._of_text and not (asked or self._static):
            yield self._batch("batch", list(islice(cycle(self.selection.tuning or real), USUAL_BATCH)))

    def _rows(self) -> Iterator[Batch]:
        for group, sample, part, truth in self.rows():
            row = self._scored(group, sample, part, truth)
            yield replace(row, raw=raw_texts(sample), on_answer=partial(self._keep_class, sample))

    def _keep_class(self, sample: Sample[Any], answer: Tensors) -> None:
        self.classes[id(sample)] = self.task.measure.class_of(answer)

    def _as_users_feed_them(self) -> Iterator[Batch]:
        for group, sample in self.long_inputs():
            yield self._as_row(group, sample)
        if not self._static:
            for group, samples, rows in self.batched_rows(USUAL_BATCH):
                yield replace(self._scored(group, samples[0], self.reader.encode_rows(samples)), rows=rows)

    def _vectors(self) -> Iterator[Batch]:
        """Built-in samples, since test vectors are published. A sound or a picture is large: one serves."""
        reader, public = self.reader, builtin_samples(self.task, self.selection)
        samples = public[:TEXT_VECTORS]
        if self._of_text:
            if self._static and samples:
                samples.append(_too_long(samples[0], reader.lengths.longest))
        elif samples:
            samples = [reader.of_length(public, reader.lengths.traced[1])]
        for sample in (*samples, *self.selection.held_out[: self.task.settings.share_rows]):
            yield replace(self._vector([sample]), raw=self.vector_texts(sample))
        if public and reader.modality in ("text", "audio") and not self._static:
            short, long = pair = self.ragged_pair(public)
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
        if self.reader.modality != "image":
            return True
        own, usual = (self._shapes(self._of_length(it)) for it in (length, self.reader.lengths.typical))
        return own != usual

    def _of_length(self, length: int) -> Sample[Any]:
        return self.reader.of_length(self.selection.held_out, length)

    def _as_row(self, group: Group, sample: Sample[Any]) -> Batch:
        """A made-up input, of whose answer only the positions count that would in a real row."""
        whole, truth = self.task.encode_row(sample)
        return self._scored(group, sample, self.calls_for(whole)[0], truth)

    def _scored(self, group: Group, first: Sample[Any], encoded: Encoded, truth: Any = None) -> Batch:
        return Batch(
            group, encoded.tensors, first.where, truth, partial(self.reader.scored_positions, encoded)
        )

    def _batch(self, group: Group, samples: Sequence[Sample[Any]]) -> Batch:
        encoded = self._encode(samples)
        real = partial(self.reader.real_positions, encoded)
        return Batch(group, encoded.tensors, samples[0].where, real=real)

    def _encode(self, samples: Sequence[Sample[Any]]) -> Encoded:
        return self.calls_for(self.reader.encode(samples))[0]

    def calls_for(self, batch: Encoded) -> list[Encoded]:
        """A static target takes one row at a time, and clips of one length. Texts are padded already."""
        if not self._static:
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


def _too_long(sample: Sample[Any], tokens: int) -> Sample[Any]:
    """So that an app can test how it cuts a text."""

    def repeated(text: str) -> str:
        return " ".join([text] * tokens)[: 12 * tokens]

    if isinstance(given := sample.input, Text):
        return Sample(given._replace(first=repeated(given.first)), sample.where)
    return Sample(given | {name: repeated(text) for name, text in raw_texts(sample).items()}, sample.where)
