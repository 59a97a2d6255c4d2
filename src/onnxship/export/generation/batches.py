"""A task's samples as tokens to force on the decoder, with PyTorch's answers to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from onnxship.core import progress
from onnxship.core.tensors import Array, Tensors
from onnxship.export.feeding import Feeding
from onnxship.export.generation.loaded import GeneratingModel, Start
from onnxship.export.generation.modules import NativeStream
from onnxship.export.network import Batch
from onnxship.gate.cases import Group
from onnxship.gate.measures.transcripts import TRANSCRIPT
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.generation.speech_modes import FEATURES, transcribe
from onnxship.pipelines.generation.teacher_forcing import TIMED_TOKENS, ForcedTokens, transcript_of
from onnxship.pipelines.selection import Selection, builtin_samples, raw_texts
from onnxship.pipelines.speech_recognition import SECONDS_FOR_A_RATE, SpeechReader

TIMED_PROMPT, LONG_PROMPT = 32, 256
STEPS_IN_A_ROW = 4
ROWS_IN_A_BATCH = 4
ROOM_TO_RUN_ON = 16
MOST_CLIPS, RECORDINGS = 48, 3


class GeneratedBatches(Feeding):
    """The batches have only the forced tokens as their inputs, and the encoder's states as their `origin`."""

    def __init__(self, loaded: GeneratingModel, selection: Selection) -> None:
        super().__init__(loaded.task, selection)
        self._loaded, self._head, self._decoding = loaded, loaded.head, loaded.decoding

    def __iter__(self) -> Iterator[Batch]:
        reader, samples, settings = self.reader, self.selection.held_out, self.task.settings
        lengths, of_text = reader.lengths, reader.modality == "text"
        rows, length = settings.batch_shape or (1, None)
        typical = min(length or (TIMED_PROMPT if of_text else lengths.typical), lengths.longest)
        progress.report("generating with PyTorch")
        yield self._probe("shortest", [reader.of_length(samples, lengths.shortest)])
        yield self._probe("typical", [reader.of_length(samples, typical)] * rows)
        if of_text and not (settings.batch_shape or self._decoding.encoder):
            # The wait for the first token. Other recipes are fast at that than at writing.
            long = reader.of_length(samples, min(LONG_PROMPT, lengths.longest))
            yield self._generated("prompt", long, reader.encode([long]), most=1)
        yield self._probe("longest", [reader.of_length(samples, lengths.longest)])
        for short in lengths.traced:
            sizes = short, typical, short - 2
            yield self._probe("ragged", [reader.of_length(samples[::-1], size) for size in sizes])

        for group, sample, encoded, truth in self.rows():
            yield replace(self._scored(group, sample, encoded), truth=truth)
        for group, sample in self.harder_inputs():
            yield self._scored(group, sample, reader.encode_rows([sample]))
        for group, some, parts in self.batched_rows(ROWS_IN_A_BATCH):
            batch = self._scored(group, some[0], reader.encode_rows(some))
            yield replace(batch, rows=parts, real=self._real_positions(ForcedTokens.of(batch.inputs)))
        if self._decoding.speech:
            yield from speech_batches(self._loaded, samples)
        public = builtin_samples(self.task, self.selection)
        for sample in (*public[:1], *samples[: settings.share_rows]):
            yield replace(self._probe("vector", [sample]), raw=self.vector_texts(sample))
        if public and of_text:
            yield replace(self._probe("vector", self.ragged_pair(public)), raw={})

    def _probe(self, group: Group, samples: Sequence[Sample[Any]]) -> Batch:
        return self._generated(group, samples[0], self.reader.encode(samples))

    def _scored(self, group: Group, first: Sample[Any], encoded: Encoded) -> Batch:
        """A decoder alone is scored on the text itself, and one behind an encoder on PyTorch's output."""
        tensors = encoded.tensors
        if self._decoding.encoder or tensors["input_ids"].shape[1] == 1:  # One token has no next to score.
            return self._generated(group, first, encoded, steps=STEPS_IN_A_ROW)
        tokens, mask = tensors["input_ids"], tensors["attention_mask"]
        # A long text goes in at once, as a long prompt does, so that its last steps meet a full cache.
        width = tokens.shape[1]
        prompt = max(width - STEPS_IN_A_ROW - 1, 1) if group.endswith("long") else width // 2
        forced = ForcedTokens({}, tokens, mask, prompt, STEPS_IN_A_ROW, scored_from=0)
        return self._batch(group, first, forced, self._loaded.start(tensors))

    def _real_positions(self, forced: ForcedTokens) -> Callable[[Array], Array | None]:
        """Neither the padding before a row counts, nor what it writes after its end while others go on."""
        real = forced.mask[:, forced.scored_from : -1].astype(bool)
        if forced.scored_from:
            ends = np.isin(forced.tokens[:, forced.prompt : -1], self._decoding.ends)
            real[:, 1:] = ends.cumsum(axis=1) == 0
        return lambda output: real if output.ndim > 2 else None

    def _generated(
        self, group: Group, first: Sample[Any], encoded: Encoded, steps: int = 0, most: int = TIMED_TOKENS
    ) -> Batch:
        """A prompt and PyTorch's greedy tokens after it. A probe's go through the cache one at a time."""
        head, decoding = self._head, self._decoding
        source, _, prompt, mask, new_stream = start = self._loaded.start(encoded.tensors)
        most = head.most_new_tokens if steps else most
        tokens = decoding.greedy(new_stream(), prompt, mask)
        if steps or head.transcribes:
            new = decoding.until_end(tokens, most)
        else:
            new = np.stack([next(tokens) for _ in range(most)], axis=1)
        forced = ForcedTokens(
            source,
            np.concatenate([prompt, new], axis=1),
            np.concatenate([mask, np.ones_like(new)], axis=1),
            prompt=prompt.shape[1],
            steps=steps or most,
            scored_from=prompt.shape[1] - 1,
        )
        if head.transcribes:
            ended = np.isin(new, decoding.ends).any(axis=1).all()
            transcript = transcript_of(new, new.shape[1] + (ROOM_TO_RUN_ON if ended else 0), decoding)
            forced = replace(forced, steps=0, transcript=transcript, seconds=encoded.seconds)
        return self._batch(group, first, forced, start)

    def _batch(self, group: Group, first: Sample[Any], forced: ForcedTokens, start: Start) -> Batch:
        """PyTorch takes all tokens at once. Only a prompt with pictures must go in alone."""
        whole = replace(forced, prompt=forced.prompt if self._head.sees_pictures else 0, steps=0)
        expected, top = whole.follow(start.new_stream())
        if forced.transcript is not None:
            expected[TRANSCRIPT] = forced.transcript
        inputs = replace(forced, top=top).as_inputs()
        return Batch(group, inputs, first.where, raw=raw_texts(first), origin=start.context, answer=expected)


def speech_batches(loaded: GeneratingModel, samples: Sequence[Sample[Any]]) -> Iterator[Batch]:
    """PyTorch's transcripts in speech's other modes: by beam search, with timestamps, and of long audio."""
    speech, reader = loaded.decoding.speech, loaded.task.reader
    assert speech is not None and isinstance(reader, SpeechReader)

    def batch(group: Group, where: str, tensors: Tensors, seconds: float, recording: Array | None) -> Batch:
        source, context, prompt, mask, _ = loaded.start(tensors)
        case = ForcedTokens(
            source, prompt, mask, prompt.shape[1], 0, 0, seconds=seconds, runs_free=True, recording=recording
        )

        def encode(window: Tensors) -> Tensors:
            return context if window is source else loaded.context_of(window)

        answer = transcribe(case, loaded.decoding, encode, partial(NativeStream, loaded.model))
        return Batch(group, case.as_inputs(), where, origin=context, answer=answer)

    clips = list(_enough_for_a_rate(reader, samples))
    for where, clip in progress.track(clips, "running PyTorch with beams and timestamps"):
        yield batch("beams", where, clip.tensors, clip.seconds, None)
        if reader.has_windows:
            yield batch("timestamps", where, clip.tensors, clip.seconds, clip.tensors[FEATURES])
    count = min(RECORDINGS, len(samples)) if reader.has_windows else 0
    for number in progress.track(range(count), "running PyTorch on long audio"):
        start = number * len(samples) // count
        recording = reader.long_recording([*samples[start:], *samples[:start]])
        # Where the processor also gives a mask, Whisper takes it and does not read it.
        window = clips[0][1].tensors | {FEATURES: recording[..., : reader.processor.nb_max_frames]}
        seconds = recording.shape[-1] * speech.frame_seconds
        yield batch("long-audio", "A recording of joined clips", window, seconds, recording)


def _enough_for_a_rate(reader: SpeechReader, samples: Sequence[Sample[Any]]) -> Iterator[tuple[str, Encoded]]:
    seconds = 0.0
    for sample in samples[:MOST_CLIPS]:
        yield sample.where, (clip := reader.encode([sample]))
        if (seconds := seconds + clip.seconds) >= SECONDS_FOR_A_RATE:
            return
