"""The recipes for a transformer of speech.

Its convolutions see sound before any norm has evened out its loudness, so fixed ranges leave quiet frames no
steps. And a transcript hangs on so many close calls that no rung between dynamic and equalized pays.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from itertools import accumulate
from typing import TYPE_CHECKING

from onnxship.core.errors import tolerated
from onnxship.quantize.recipes.precisions import Plan, Precision
from onnxship.quantize.search.rungs import EQUALIZED, weight_only
from onnxship.quantize.search.trials import OutOfTime

if TYPE_CHECKING:
    from onnxship.quantize.recipes.layers import Block
    from onnxship.quantize.recipes.quantizer import Quantizer

LITTLE_WORK = 0.01
"""As a share of a graph's multiplications."""


def is_speech_transformer(quantizer: Quantizer, hears: bool) -> bool:
    """`hears` says that the rows are sound, which a decoder does not show by its layers."""
    blocks = quantizer.blocks.values()
    linear = sum(block.size for block in blocks if block.kind == "linear")
    convolving = sum(block.size for block in blocks if block.kind in ("frames", "convolution"))
    return (hears or bool(_front_end(blocks))) and convolving <= linear / 2


def faithful_plans(quantizer: Quantizer) -> tuple[Plan, Plan]:
    """Equalized and weight-only, each with the delicate blocks in floats."""
    delicate = []
    with tolerated("Finding the blocks to keep in floats", but=(OutOfTime,)):
        delicate = [*_delicate_front(quantizer), *quantizer.with_sharp_attention()]
    floats = dict.fromkeys(delicate, Precision.FLOAT)
    return EQUALIZED.overriding(floats), weight_only(quantizer).overriding(floats)


def half_in_floats(quantizer: Quantizer, base: Plan) -> Plan:
    """The earlier half of the blocks that multiply in integers. That about halves the squared error."""
    blocks = [it for it in quantizer.blocks.values() if base.of(it).multiplies and not it.is_tied]
    return base.overriding({it.name: Precision.FLOAT for it in blocks[: math.ceil(len(blocks) / 2)]})


def _front_end(blocks: Collection[Block]) -> list[Block]:
    """The convolutions over time in front of a transformer, with the layers around them. Empty without any.

    One linear layer projects their output, and a convolution after it may add the positions.
    """
    linears = accumulate(block.kind == "linear" for block in blocks)
    front = [block for block, seen in zip(blocks, linears, strict=True) if seen < 2 and block.kind != "table"]
    return front if any(block.kind == "frames" for block in front) else []


def _delicate_front(quantizer: Quantizer) -> list[str]:
    """The blocks of the front end that integers would hardly make faster. All later ones magnify errors."""
    front, work = _front_end(quantizer.blocks.values()), quantizer.work()
    least = LITTLE_WORK * sum(work.values())
    return [block.name for block in front if block.kind == "convolution" or work[block.name] < least]
