"""PyTorch's transcripts in speech's other modes: by beam search, with timestamps, and of long audio."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from onnxship.core import progress
from onnxship.core.tensors import Array, Tensors
from onnxship.export.generation.loaded import GeneratingModel
from onnxship.export.generation.modules import NativeStream
from onnxship.export.network import Batch
from onnxship.gate.cases import Group
from onnxship.pipelines.base.reader import Encoded, Sample
from onnxship.pipelines.generation.speech_modes import FEATURES, transcribe
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens
from onnxship.pipelines.readers.sound import SECONDS_FOR_A_RATE
from onnxship.pipelines.speech_recognition import WindowReader

MOST_CLIPS, RECORDINGS = 48, 3


def speech_batches(loaded: GeneratingModel, samples: Sequence[Sample[Any]]) -> Iterator[Batch]:
    speech, reader = loaded.decoding.speech, loaded.task.reader
    assert speech is not None and isinstance(reader, WindowReader)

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


def _enough_for_a_rate(reader: WindowReader, samples: Sequence[Sample[Any]]) -> Iterator[tuple[str, Encoded]]:
    seconds = 0.0
    for sample in samples[:MOST_CLIPS]:
        yield sample.where, (clip := reader.encode([sample]))
        if (seconds := seconds + clip.seconds) >= SECONDS_FOR_A_RATE:
            return
