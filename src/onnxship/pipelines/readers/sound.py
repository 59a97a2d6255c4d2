"""Clips at the model's sample rate, through its feature extractor."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxship.core.tensors import Array
from onnxship.data import builtin, media
from onnxship.data.row import Row
from onnxship.pipelines.base.reader import Encoded, Example, Lengths, Reader, Sample, in_model_types

Clip = Path | bytes | Array
"""A file, or samples at the model's rate."""

LONGEST_SECONDS = 30
JS_CLIP = "Float32Array.from({ length: 32000 }, (_, time) => Math.sin(time / 10))"
MAKE_INPUTS = """\
rate = processor.sampling_rate
audio = np.sin(np.arange(2 * rate) / 10)  # Put your own mono samples at this rate here.
inputs = processor(audio, sampling_rate=rate, return_tensors="np")"""


class SoundReader(Reader[Clip]):
    modality = "audio"
    auto_processor = "AutoFeatureExtractor"
    processor_kind = "feature extractor"
    input_axes = ("sequence_length",)
    output_axes = ("num_frames",)
    columns = ("audio", "sampling_rate")
    long_inputs = 2
    shortest_seconds = 0.2
    example = Example(make_inputs=MAKE_INPUTS, js_arguments=JS_CLIP)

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

    def _waveform(self, sample: Sample[Clip]) -> tuple[Array, bool]:
        if isinstance(sample.input, np.ndarray):
            return sample.input, False
        rate = self.processor.sampling_rate
        waveform, cut = media.read_audio(sample.input, sample.where, rate=rate, most_seconds=LONGEST_SECONDS)
        return np.pad(waveform, (0, max(self.lengths.shortest - len(waveform), 0))), cut
