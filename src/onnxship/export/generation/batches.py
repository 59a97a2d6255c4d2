"""A task's samples as tokens to force on the decoder, with PyTorch's answers to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxship.core import progress
from onnxship.core.tensors import Array
from onnxship.export.feeding import batched_rows, long_inputs, ragged_pair, vector_texts
from onnxship.export.generation.loaded import GeneratingModel, Start
from onnxship.export.generation.speech import speech_batches
from onnxship.export.network import Batch
from onnxship.gate.cases import Group
from onnxship.gate.measures.generated_words import TRANSCRIPT
from onnxship.pipelines.base.hub_task import Sample
from onnxship.pipelines.generation.teacher_forcing import TIMED_TOKENS, ForcedTokens, transcript_of
from onnxship.pipelines.selection import Selection, builtin_samples, raw_texts
from onnxship.pipelines.speech_to_text import SpeechToText

TIMED_PROMPT = 32
STEPS_IN_A_ROW = 4
ROWS_IN_A_BATCH = 4
ROOM_TO_RUN_ON = 16


class GeneratedBatches:
    """The batches have only the forced tokens as their inputs, and the encoder's states as their `origin`."""

    def __init__(self, loaded: GeneratingModel, selection: Selection) -> None:
        self._task, self._loaded, self._decoding, self._selection = (
            loaded.task,
            loaded,
            loaded.decoding,
            selection,
        )
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Batch]:
        task, samples = self._task, self._selection.held_out
        lengths = task.lengths
        rows, length = task.settings.batch_shape or (1, None)
        typical = min(
            length or (TIMED_PROMPT if task.modality == "text" else lengths.typical), lengths.longest
        )
        progress.report("generating with PyTorch")
        yield self._generated("shortest", [task.of_length(samples, lengths.shortest)])
        yield self._generated("typical", [task.of_length(samples, typical)] * rows)
        yield self._generated("longest", [task.of_length(samples, lengths.longest)])
        for short in lengths.traced:
            yield self._generated(
                "ragged", [task.of_length(samples[::-1], size) for size in (short, typical, short - 2)]
            )

        chosen: list[tuple[Group, Sample[Any]]] = [("held-out", sample) for sample in samples]
        chosen += [("tuning", sample) for sample in self._selection.tuning]
        cut = 0
        for group, sample in progress.track(chosen, "running PyTorch on the samples"):
            encoded, truth = task.encode_row(sample)
            cut += encoded.cut
            yield replace(self._rows(group, [sample]), truth=truth)
        if cut:
            self.notes.append(
                f"{cut} of {len(chosen)} rows were longer than the gate tests, and were cut for it."
            )
        for group, sample in long_inputs(task, self._selection):
            yield self._rows(group, [sample])
        for group, some, parts in batched_rows(task, self._selection, ROWS_IN_A_BATCH):
            batch = self._rows(group, some)
            yield replace(batch, rows=parts, real=self._real_positions(ForcedTokens.of(batch.inputs)))
        if isinstance(task, SpeechToText):
            yield from speech_batches(self._loaded, task, samples)
        public = builtin_samples(task, self._selection)
        for sample in (*public[:1], *samples[: task.settings.share_rows]):
            yield replace(self._generated("vector", [sample]), raw=vector_texts(task, sample))
        if public and task.modality == "text":
            yield replace(self._generated("vector", ragged_pair(task, public)), raw={})

    def _rows(self, group: Group, samples: Sequence[Sample[Any]]) -> Batch:
        """A decoder alone is scored on the text itself, and one behind an encoder on PyTorch's output."""
        tensors = {} if self._decoding.encoder else self._task.encode_rows(samples).tensors
        if not tensors or tensors["input_ids"].shape[1] == 1:  # One token has none after it to score.
            return self._generated(group, samples, steps=STEPS_IN_A_ROW)
        tokens, mask = tensors["input_ids"], tensors["attention_mask"]
        # A long text goes in at once, as a long prompt does, so that its last steps meet a full cache.
        width = tokens.shape[1]
        prompt = max(width - STEPS_IN_A_ROW - 1, 1) if group.endswith("long") else width // 2
        forced = ForcedTokens({}, tokens, mask, prompt, STEPS_IN_A_ROW, scored_from=0)
        return self._batch(group, samples[0], forced, self._loaded.start(tensors))

    def _real_positions(self, forced: ForcedTokens) -> Callable[[Array], Array | None]:
        """Neither the padding before a row counts, nor what it writes after its end while others go on."""
        real = forced.mask[:, forced.scored_from : -1].astype(bool)
        if forced.scored_from:
            ends = np.isin(forced.tokens[:, forced.prompt : -1], self._decoding.ends)
            real[:, 1:] = ends.cumsum(axis=1) == 0
        return lambda output: real if output.ndim > 2 else None

    def _generated(self, group: Group, samples: Sequence[Sample[Any]], steps: int | None = None) -> Batch:
        """A prompt and PyTorch's greedy tokens after it. A probe's go through the cache one at a time."""
        task, decoding = self._task, self._decoding
        encoded = task.encode(samples)
        source, _, prompt, mask, new_stream = start = self._loaded.start(encoded.tensors)
        most = task.most_new_tokens if steps else TIMED_TOKENS
        tokens = decoding.greedy(new_stream(), prompt, mask)
        new = (
            decoding.until_end(tokens, most)
            if steps or task.transcribes
            else np.stack([next(tokens) for _ in range(most)], axis=1)
        )
        forced = ForcedTokens(
            source,
            np.concatenate([prompt, new], axis=1),
            np.concatenate([mask, np.ones_like(new)], axis=1),
            prompt=prompt.shape[1],
            steps=steps or most,
            scored_from=prompt.shape[1] - 1,
        )
        if task.transcribes:
            ended = bool(np.isin(new, decoding.ends).any(axis=1).all())
            transcript = transcript_of(new, new.shape[1] + ROOM_TO_RUN_ON * ended, decoding)
            forced = replace(forced, steps=0, transcript=transcript, seconds=task.seconds_of(encoded))
        return self._batch(group, samples[0], forced, start)

    def _batch(self, group: Group, sample: Sample[Any], forced: ForcedTokens, start: Start) -> Batch:
        """PyTorch takes all tokens at once. Only a prompt with pictures must go in alone."""
        whole = replace(forced, prompt=forced.prompt * self._task.sees_pictures, steps=0)
        expected, top = whole.follow(start.new_stream())
        if forced.transcript is not None:
            expected[TRANSCRIPT] = forced.transcript
        inputs = replace(forced, top=top).as_inputs()
        return Batch(
            group, inputs, sample.where, raw=raw_texts(sample), origin=start.context, answer=expected
        )
