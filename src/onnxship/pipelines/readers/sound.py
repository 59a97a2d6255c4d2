"""Clips at the model's sample rate, through its feature extractor."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxship.core.tensors import Array
from onnxship.data import builtin, media
from onnxship.data.row import Row
from onnxship.gate.cases import Hardship
from onnxship.pipelines.base.reader import Derived, Encoded, Lengths, Reader, Sample, in_model_types
from onnxship.predict.base import Predictor
from onnxship.predict.sound import SoundModel

Clip = Path | bytes | Array
"""A file, or samples at the model's rate."""

LONGEST_SECONDS = 30
RAW_SECONDS, LONGEST_RAW_SECONDS = 2, 8
"""Of the clips in the end-to-end check: those that we make, and the user's."""
NOISY_FOR_A_LONG_CLIP = 8
"""So many rows are made quiet and noisy for each long clip. At 7 s a row, they hold twice as much sound."""
SIGNAL_TO_NOISE_DECIBELS = FADE_DECIBELS = 20


def quiet_and_noisy(waveform: Array) -> Array:
    """With white noise, quieter, and after its first third as much quieter again, as if the speaker left.

    A feature extractor may undo the first step down. The second leaves one scale for a clip too few steps.
    """
    noise = np.random.default_rng(0).standard_normal(len(waveform), np.float32) * waveform.std()
    level, gain = (np.float32(10 ** (-it / 20)) for it in (SIGNAL_TO_NOISE_DECIBELS, FADE_DECIBELS))
    return (waveform + level * noise) * np.where(np.arange(len(waveform)) < len(waveform) // 3, gain, gain**2)


class SoundReader(Reader[Clip]):
    modality = "audio"
    auto_processor = "AutoFeatureExtractor"
    processor_kind = "feature extractor"
    input_axes = ("sequence_length",)
    output_axes = ("num_frames",)
    columns = ("audio", "sampling_rate")
    long_inputs = 2
    shortest_seconds = 0.2
    predictor: type[Predictor] = SoundModel

    def builtin_rows(self) -> Iterator[Row]:
        return (Row({"audio": str(clip)}, builtin.WHERE) for clip in builtin.clips())

    def read(self, row: Row) -> Clip:
        return media.audio_in(row)

    def content_hash(self, sample: Sample[Any]) -> str:
        media.check_audio(sample.input, sample.where)
        return media.content_hash(sample.input)

    @property
    def lengths(self) -> Lengths:
        rate = self.processor.sampling_rate
        return Lengths(
            int(self.shortest_seconds * rate), (rate + 123, rate * 3 // 4), 5 * rate, LONGEST_SECONDS * rate
        )

    @property
    def untested(self) -> list[str]:
        return [f"clips shorter than {self.shortest_seconds} s or longer than {LONGEST_SECONDS} s"]

    def of_length(self, samples: Sequence[Sample[Clip]], length: int) -> Sample[Clip]:
        joined = np.concatenate([self._waveform(sample)[0] for sample in samples[:8]])
        # Clips tend to start in silence, which would make the short ones say nothing.
        onset = int(np.argmax(np.abs(joined) >= np.abs(joined).max() / 4))
        return Sample(np.resize(joined[onset:], length), f"A clip of {length} samples")

    @property
    def harder_inputs(self) -> dict[Hardship, Derived]:
        """A clip is quiet and noisy at once, so that each hardship is judged on all of their words."""
        most = round(self._fitting(LONGEST_SECONDS) * self.processor.sampling_rate)

        def of_first(samples: Sequence[Sample[Clip]]) -> Sample[Clip]:
            waveform = quiet_and_noisy(self._waveform(samples[0])[0][:most])
            return Sample(waveform, f"{samples[0].where}, made quiet and noisy,")

        return super().harder_inputs | {"noisy": Derived(NOISY_FOR_A_LONG_CLIP * self.long_inputs, of_first)}

    def encode(self, samples: Sequence[Sample[Clip]]) -> Encoded:
        waveforms, cut = zip(*map(self._waveform, samples), strict=True)
        # An extractor with a window of its own pads to that by default, and its model takes nothing else.
        padding = {} if hasattr(self.processor, "chunk_length") else {"padding": True}
        rate = self.processor.sampling_rate
        features = self.processor(list(waveforms), sampling_rate=rate, return_tensors="np", **padding)
        lengths = [len(waveform) for waveform in waveforms]
        return Encoded(in_model_types(features), lengths, any(cut), seconds=sum(lengths) / rate)

    def real_positions(self, batch: Encoded, output: Array) -> Array | None:
        if output.ndim < 3:
            return None
        frames, lengths = output.shape[1], np.array(batch.lengths)[:, None]
        return np.arange(frames) < np.ceil(frames * lengths / lengths.max())

    def as_given(self, sample: Sample[Clip]) -> Any:
        """A built-in clip is cut to length. The user's stay as they are, and so only some serve."""
        rate, clip = self.processor.sampling_rate, sample.input
        if sample.where == builtin.WHERE:
            return builtin.speech(self._fitting(RAW_SECONDS), rate)
        most = min(LONGEST_RAW_SECONDS * rate, getattr(self.processor, "n_samples", np.inf))
        if self.settings.fixed_shapes or not self.lengths.shortest < len(self._waveform(sample)[0]) < most:
            return None
        return clip.read_bytes() if isinstance(clip, Path) else clip

    def awkward_inputs(self) -> dict[str, Any]:
        # Twice the rate keeps a fixed length exact.
        rate = 2 * self.processor.sampling_rate if self.settings.fixed_shapes else 44100
        return {
            "a stereo clip at another rate": builtin.speech(self._fitting(RAW_SECONDS), rate, stereo=True)
        }

    @property
    def predict_settings(self) -> dict[str, Any]:
        return {"fewest_samples": self.lengths.shortest}

    def _fitting(self, seconds: float) -> float:
        """So many seconds or, if the model or the target cannot take those, what it takes."""
        rate, usual = self.processor.sampling_rate, seconds * self.processor.sampling_rate
        if self.settings.fixed_shapes:
            usual = self.settings.max_length or self.lengths.typical
        return min(usual, getattr(self.processor, "n_samples", usual)) / rate

    def _waveform(self, sample: Sample[Clip]) -> tuple[Array, bool]:
        if isinstance(sample.input, np.ndarray):
            return sample.input, False
        rate = self.processor.sampling_rate
        waveform, cut = media.read_audio(sample.input, sample.where, rate=rate, most_seconds=LONGEST_SECONDS)
        return np.pad(waveform, (0, max(self.lengths.shortest - len(waveform), 0))), cut
