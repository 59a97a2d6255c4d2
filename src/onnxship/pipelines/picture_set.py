"""What only the drawn pictures together can tell: how many bits they use, and whether they show anything."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxship.core.errors import BadInput
from onnxship.data import media
from onnxship.data.media import DeepPicture, File, Span
from onnxship.data.reading import Reading
from onnxship.pipelines.base.reader import Sample

BLANK_WITHIN = 3
"""In levels of 255. Compression leaves this much noise in a picture of one shade."""


def settle_pictures(samples: Sequence[Sample[Any]], reading: Reading) -> list[Sample[Any]]:
    """The samples, with the span of their set on each deep picture. A set of blank pictures is refused."""
    if "image" not in reading.inputs:
        return list(samples)
    stored = {file: media.stored_depth(file, it.where) for it in samples for file in _pictures_in(it.input)}
    depths = {file: depth for file, depth in stored.items() if depth}
    spans: dict[int, Span] = {}  # Files of 16 and of 32 bits are unlikely to come from one source.
    for bits, span in depths.values():
        spans[bits] = spans.get(bits, span) | span
    for bits, span in sorted(spans.items()):
        reading.note(
            f"The {bits}-bit pictures use {span.bits} bits, so {span.lowest} was read as black and "
            f"{span.lowest + 2**span.bits - 1} as white. Your code must scale them to 8 bits in the same way."
        )
    deep = {file: DeepPicture(file, spans[bits]) for file, (bits, _) in depths.items()}
    settled = [replace(sample, input=_replaced(sample.input, deep)) for sample in samples]
    if stored and reading.main_input == "image":
        _refuse_if_all_blank(settled)
    return settled


def _refuse_if_all_blank(samples: Sequence[Sample[Any]]) -> None:
    """Blank is black, white, or one grey for all. A model may well be meant to tell plain colours apart."""
    shades = []
    for sample in samples:
        for picture in _pictures_in(sample.input):
            levels = np.asarray(media.read_image(picture, sample.where))
            if np.ptp(levels) > BLANK_WITHIN:
                return
            shades.append(int(levels.min()))
    greys = [shade for shade in shades if BLANK_WITHIN < shade < 255 - BLANK_WITHIN]
    if not greys or max(greys) - min(greys) <= BLANK_WITHIN:
        raise BadInput(
            f"{samples[0].where} has a blank picture, and so has every other row that was drawn. Check "
            "how the pictures were saved, and that --data names them and not their masks."
        )


def _pictures_in(given: object) -> Iterator[Any]:
    """An input is a picture, or a tuple that holds pictures beside words."""
    if isinstance(given, File | DeepPicture):
        yield given
    elif isinstance(given, tuple):
        for part in given:
            yield from _pictures_in(part)


def _replaced(given: object, deep: dict[File, DeepPicture]) -> object:
    if isinstance(given, tuple):
        rebuild = getattr(given, "_make", tuple)
        return rebuild(_replaced(part, deep) for part in given)
    return deep.get(given, given) if isinstance(given, File) else given
