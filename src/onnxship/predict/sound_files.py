"""Decoding a recording block by block, as mono samples at the model's rate."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import soxr

from onnxship.predict.tensors import Array

BLOCK_SECONDS = 30


def file_blocks(file: Any, rate: int, most: int | None = None) -> Iterator[Array]:
    """Of an open `soundfile.SoundFile`, up to `most` of its frames."""

    def blocks() -> Iterator[Array]:
        left, size = file.frames if most is None else most, BLOCK_SECONDS * file.samplerate
        while len(block := file.read(min(left, size), dtype="float32", always_2d=True)):
            left -= len(block)
            yield block.mean(axis=1)

    return resampled(blocks(), file.samplerate, rate)


def resampled(blocks: Iterable[Array], given_rate: float, rate: int) -> Iterator[Array]:
    stream = None if given_rate == rate else soxr.ResampleStream(given_rate, rate, 1)
    for block in blocks:
        if not np.isfinite(block).all():
            raise ValueError("it holds NaN or infinite samples")
        yield stream.resample_chunk(block) if stream else block
    nothing = np.zeros(0, np.float32)
    yield stream.resample_chunk(nothing, last=True) if stream else nothing


def from_samples(samples: Array) -> Array | None:
    """Mono, from float or int16 samples whose channels come first or last. None for any other array."""
    if samples.ndim not in (1, 2) or not (samples.dtype.kind == "f" or samples.dtype == np.int16):
        return None
    samples = samples / 2**15 if samples.dtype == np.int16 else samples
    mono = samples.mean(axis=int(np.argmin(samples.shape))) if samples.ndim == 2 else samples
    return mono.astype(np.float32)


class Recording:
    """Gives parts of a recording from its start to its end, and holds only the latest in memory."""

    def __init__(self, blocks: Iterator[Array]) -> None:
        self._blocks, self._held, self._start = blocks, np.zeros(0, np.float32), 0

    def part(self, start: int, length: int) -> tuple[Array, bool]:
        """Up to so many samples, and whether they are the last. `start` never goes back."""
        end = start + length
        while self._start + len(self._held) <= end and (block := next(self._blocks, None)) is not None:
            self._held = np.concatenate([self._held, block])
        self._held, self._start = self._held[start - self._start :], start
        return self._held[:length], len(self._held) <= length
