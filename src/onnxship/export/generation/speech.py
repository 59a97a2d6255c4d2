"""PyTorch's transcripts in speech's other modes: by beam search, with timestamps, and of long audio."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from onnxship.core import progress
from onnxship.core.tensors import Array, Tensors
from onnxship.export.generation.loaded import GeneratingModel
from onnxship.export.generation.modules import NativeStream
from onnxship.export.network import Batch
from onnxship.gate.cases import Group
from onnxship.pipelines.base.audio import SECONDS_FOR_A_RATE
from onnxship.pipelines.base.hub_task import Sample
from onnxship.pipelines.generation.speech_modes import FEATURES, Transcriber
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens
from onnxship.pipelines.speech_to_text import SpeechToText

MOST_CLIPS, RECORDINGS = 48, 3


def speech_batches(
    loaded: GeneratingModel, task: SpeechToText, samples: Sequence[Sample[Any]]
) -> Iterator[Batch]:
    speech = loaded.decoding.speech
    assert speech is not None

    def batch(group: Group, where: str, tensors: Tensors, seconds: float, recording: Array | None) -> Batch:
        source, context, prompt, mask, _ = loaded.start(tensors)
        case = ForcedTokens(
            source, prompt, mask, prompt.shape[1], 0, 0, seconds=seconds, runs_free=True, recording=recording
        )

        def encode(window: Tensors) -> Tensors:
            return context if window is source else loaded.context_of(window)

        transcribe = Transcriber(loaded.decoding, speech, encode, partial(NativeStream, loaded.model))
        return Batch(group, case.as_inputs(), where, origin=context, answer=transcribe(case))

    for sample in progress.track(
        _enough_for_a_rate(task, samples), "running PyTorch with beams and timestamps"
    ):
        clip = task.encode([sample])
        yield batch("beams", sample.where, clip.tensors, task.seconds_of(clip), None)
        if task.has_windows:
            yield batch(
                "timestamps", sample.where, clip.tensors, task.seconds_of(clip), clip.tensors[FEATURES]
            )
    count = min(RECORDINGS, len(samples)) if task.has_windows else 0
    for number in progress.track(range(count), "running PyTorch on long audio"):
        start = number * len(samples) // count
        recording = task.long_recording([*samples[start:], *samples[:start]])
        # Where the processor also gives a mask, Whisper takes it and does not read it.
        window = task.encode(samples[:1]).tensors | {FEATURES: recording[..., : task.processor.nb_max_frames]}
        seconds = recording.shape[-1] * speech.frame_seconds
        yield batch("long-audio", "A recording of joined clips", window, seconds, recording)


def _enough_for_a_rate(task: SpeechToText, samples: Sequence[Sample[Any]]) -> Sequence[Sample[Any]]:
    seconds = accumulate(task.seconds_of(task.encode([sample])) for sample in samples[:MOST_CLIPS])
    count = next((n for n, total in enumerate(seconds, start=1) if total >= SECONDS_FOR_A_RATE), MOST_CLIPS)
    return samples[:count]
