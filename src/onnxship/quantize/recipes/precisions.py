"""The precisions that a block can have, and the plan that gives each block one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from onnxship.runtimes.target import Needs, Target, Trait
from onnxship.runtimes.versions import EIGHT_BIT_BLOCKS

if TYPE_CHECKING:
    from onnxship.quantize.recipes.layers import Block, Kind


class Precision(StrEnum):
    BLOCKS_4 = "4-bit blocks"
    BLOCKS_8 = "8-bit blocks"
    STATIC = "static int8"
    DYNAMIC = "dynamic int8"
    OUTLIER_AWARE = "outlier-aware int8"
    """Dynamic, with a rotation and a scale for each token only in the layers whose inputs need them."""
    PER_TOKEN = "per-token int8"
    """Dynamic, with a scale for each token. Neither another token nor another row of the batch affects it."""
    EQUALIZED = "equalized int8"
    """Per-token, with the channels equalized and rotated. A convolution's tokens are its windows."""
    WEIGHTS = "int8 weights"
    """Turned back into floats when the file is loaded or, for a table, after the lookup."""
    FLOAT = "float"

    @property
    def in_blocks(self) -> bool:
        return self in (Precision.BLOCKS_4, Precision.BLOCKS_8)

    @property
    def multiplies(self) -> bool:
        """Whether the activations are quantized too, for a product in integers."""
        return not self.in_blocks and self not in (Precision.WEIGHTS, Precision.FLOAT)

    def needs(self, kind: Kind) -> Needs:
        """What a runtime must have for a layer of that kind at this precision."""
        if self is Precision.BLOCKS_8:
            return Needs(operators=("MatMulNBits",), release=EIGHT_BIT_BLOCKS)
        if self is Precision.STATIC:
            # Static products are no faster on WASM, and wrong on transformers.js 3's WebGPU.
            return Needs() if kind == "convolution" else Needs(without=(Trait.WEBGPU,))
        # The QDQ form has no way to quantize activations on the fly.
        return Needs(without=(Trait.QDQ_ONLY,)) if self.multiplies else Needs()


BLOCK_KINDS: tuple[Kind, ...] = ("linear", "table")
"""The layers whose weights can be stored in blocks."""
BITS = {Precision.BLOCKS_4: 4.5, Precision.BLOCKS_8: 8.5, Precision.FLOAT: 32}


@dataclass(frozen=True)
class Plan:
    """A whole-model recipe. For mixed precision, `overrides` holds the blocks at a higher one."""

    name: str
    kinds: Mapping[Kind, Precision]
    """A kind of layer that is not listed has int8 weights and computes in floats."""
    gptq: bool = False
    """Whether weights are rounded with GPTQ, which is more accurate than to the nearest but takes longer."""
    passes: tuple[str, ...] = ()
    overrides: Mapping[str, Precision] = field(default_factory=dict)
    neurons: float = 1
    """The share of the feed-forward neurons that is kept."""

    @property
    def title(self) -> str:
        parts = [self.name]
        if self.gptq:
            parts.append("GPTQ")
        if self.overrides:
            parts.append(f"{len(self.overrides)} at higher precision")
        return ", ".join(parts)

    @property
    def multiplies(self) -> bool:
        return any(precision.multiplies for precision in self.kinds.values())

    def suits(self, target: Target) -> bool:
        """Whether the target has what each of its precisions needs. An override counts as a linear layer."""
        needs = [precision.needs(kind) for kind, precision in self.kinds.items()]
        needs += [precision.needs("linear") for precision in self.overrides.values()]
        return all(map(target.meets, needs))

    def of(self, block: Block) -> Precision:
        return self.overrides.get(block.name) or self.kinds.get(block.kind, Precision.WEIGHTS)

    def pruned_to(self, share: float) -> Plan:
        return replace(self, name=f"{self.name} with {share:.0%} of the neurons", neurons=share)

    def overriding(self, blocks: Mapping[str, Precision]) -> Plan:
        return replace(self, overrides={**self.overrides, **blocks})


def growth(block: Block, base: Plan, toward: Plan) -> float:
    """The bytes that the block gains from one plan to the other."""
    return block.size * (BITS.get(toward.of(block), 8) - BITS.get(base.of(block), 8)) / 32
