"""A task's samples as the batches that PyTorch answers: probes of untraced shapes, rows and test vectors."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from onnxship.core import progress
from onnxship.core.errors import BadInput, tolerated
from onnxship.core.tensors import MASK, Array, Model, Tensors
from onnxship.export.feeding import Feeding
from onnxship.export.network import Batch, Shapes, infer_axes
from onnxship.export.record import Axes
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
TOKENS_AT_ONCE = 512
MOST_BYTES = 64 << 20
# A tenth of what the gate allows an exact file, as a share of the answer's largest value.
ROUNDING = 1e-4

RealPositions = Callable[[Array], Array | None]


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
            first, last = samples[start], samples[(start + 1) % len(samples)]
            # Every file is run on these shapes, and whole clips would take seconds each time.
            if self.reader.modality == "audio":
                length = lengths.traced[0] * (start + 8) // 8  # Each batch has lengths of its own.
                first, last = (
                    self.reader.of_length([first], 2 * length),
                    self.reader.of_length([last], length),
                )
            yield self._batch("ragged", [first, short, last])
        if self._of_text and not self._static:  # A file may take a shortcut for rows of one length.
            rests = (samples[start % len(samples) :] for start in range(USUAL_BATCH))
            yield self._batch("unpadded", [self.reader.of_length(it, lengths.traced[1]) for it in rests])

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
        for group, sample in self.harder_inputs():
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


def _too_long(sample: Sample[Any], tokens: int) -> Sample[Any]:
    """So that an app can test how it cuts a text."""

    def repeated(text: str) -> str:
        return " ".join([text] * tokens)[: 12 * tokens]

    if isinstance(given := sample.input, Text):
        return Sample(given._replace(first=repeated(given.first)), sample.where)
    return Sample(given | {name: repeated(text) for name, text in raw_texts(sample).items()}, sample.where)


class RowAnswers:
    """PyTorch's answers to rows of text, without running each alone and again in a batch.

    A short text leaves a CPU waiting for the weights, so texts of one length run together, without padding.
    The answer to a padded batch is then put together from those of its rows. Both shortcuts are tried against
    the model first, since a model may let a row's neighbours or its padding change its answer.
    """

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
