"""Recordings, through the checkpoint's feature extractor."""

from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import soundfile

from onnxship.predict.base import InputError, Predictor
from onnxship.predict.sound_files import file_blocks, from_samples, resampled
from onnxship.predict.tensors import Array, Tensors


class SoundModel(Predictor):
    """Takes a recording, and gives the graph's outputs by name."""

    example: ClassVar[Any] = "speech.wav"

    def prepare(self) -> None:
        super().prepare()
        self.extractor = self.load("AutoFeatureExtractor")
        self.rate: int = self.extractor.sampling_rate

    def blocks(self, given: Any) -> Iterator[Array]:
        """From a path, a file's bytes, samples at the model's rate, or a dict of array and sampling_rate."""
        try:
            if isinstance(given, str | Path | bytes):
                file = BytesIO(given) if isinstance(given, bytes) else Path(given).open("rb")  # noqa: SIM115
                with file, soundfile.SoundFile(file) as opened:
                    yield from file_blocks(opened, self.rate)
                return
            if isinstance(given, np.ndarray) and given.ndim == 2 and min(given.shape) > 2:
                raise ValueError(
                    "an array of several rows is one recording's channels; give a batch as a list"
                )
            named = given if isinstance(given, Mapping) else {"array": given, "sampling_rate": self.rate}
            mono = from_samples(np.asarray(named.get("array", named.get("raw"))))
            if mono is None or not named.get("sampling_rate"):
                raise ValueError("it is no array of floats or int16 with its sampling_rate")
            yield from resampled([mono], named["sampling_rate"], self.rate)
        except (OSError, ValueError, soundfile.SoundFileError) as error:
            raise InputError(
                f"A recording cannot be read ({error}). Give a WAV, FLAC, OGG or MP3 file."
            ) from None

    def encode(self, given: Any, *_: Any, **options: Any) -> Tensors:
        """A file of one fixed length hears only the recording's start."""
        return self.features(np.concatenate(list(self.blocks(given)))[: self.fixed_samples])

    @property
    def fixed_samples(self) -> int | None:
        """How many samples the file takes, if that is fixed. AST's input_values are frames instead."""
        is_waveform = len(self.graph.shapes.get("input_values", ())) == 2
        return self.graph.fixed_length("input_values") if is_waveform else None

    def features(self, samples: Array) -> Tensors:
        samples = np.pad(samples, (0, max(self.settings["fewest_samples"] - len(samples), 0)))
        row = dict(self.extractor([samples], sampling_rate=self.rate, return_tensors="np"))
        return self.fitted(row) if self.fixed_samples else row
