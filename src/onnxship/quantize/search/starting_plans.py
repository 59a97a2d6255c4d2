"""The whole-model recipes that the search starts from, the likeliest first."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import accumulate

from onnxship.core.errors import tolerated
from onnxship.quantize.recipes.layers import Block, Kind
from onnxship.quantize.recipes.precisions import BLOCK_KINDS, Plan, Precision
from onnxship.quantize.recipes.quantizer import Quantizer
from onnxship.quantize.search.trials import OutOfTime
from onnxship.runtimes.target import Target
from onnxship.runtimes.versions import EIGHT_BIT_BLOCKS

FLOAT_ENDS = 0.01
"""The share of the weights that weight-only leaves in floats at each end."""
STATIC, DYNAMIC = Precision.STATIC, Precision.DYNAMIC
FLOAT = Plan("float", dict.fromkeys(("linear", "frames", "convolution", "table"), Precision.FLOAT))
WEIGHT_ONLY = Plan("weight-only", {})
INT8 = (
    Plan("dynamic", {"linear": DYNAMIC, "frames": DYNAMIC}),
    Plan("static", {"linear": STATIC, "frames": STATIC, "convolution": STATIC}),
    Plan("static convolutions", {"linear": DYNAMIC, "frames": DYNAMIC, "convolution": STATIC}),
)
OUTLIER_AWARE = Plan("outlier-aware", {"linear": Precision.OUTLIER_AWARE, "frames": DYNAMIC})
PER_TOKEN = Plan("per-token", {"linear": Precision.PER_TOKEN, "frames": DYNAMIC})
BLOCKWISE = Plan("8-bit blocks", {"linear": Precision.BLOCKS_8})
EIGHT_BIT = Plan(BLOCKWISE.name, dict.fromkeys(BLOCK_KINDS, Precision.BLOCKS_8))
FOUR_BIT = Plan("4-bit blocks", dict.fromkeys(BLOCK_KINDS, Precision.BLOCKS_4), gptq=True)


def int8_recipes(quantizer: Quantizer, target: Target, *, may_be_static: bool) -> list[Plan]:
    """The recipes that give different files. A CNN starts with static, and a transformer with dynamic."""
    blocks = quantizer.blocks.values()
    size = {kind: sum(block.size for block in blocks if block.kind == kind) for kind in FLOAT.kinds}
    products = (
        sum(block.size for block in blocks if block.layers[0].node.op_type == "MatMul") + size["frames"]
    )
    dynamic, static, mixed = INT8
    if target.qdq:  # That form has no way to quantize activations on the fly.
        plans = [static]
    elif size["convolution"] > products:
        plans = [mixed, static] if products else [mixed]
    else:
        plans = [dynamic, static, *[mixed] * (8 * size["convolution"] > products)]
        careful = [OUTLIER_AWARE, PER_TOKEN]
        # Most of dynamic's error is often in these few blocks, so this is a safer file of nearly its speed.
        with tolerated("Finding the blocks with large tokens", but=(OutOfTime,)):
            raised = dict.fromkeys(quantizer.with_large_tokens(), Precision.OUTLIER_AWARE)
            careful.append(dynamic.overriding(raised))
        plans += [plan.overriding(_audio_front_end(blocks, size)) for plan in careful]
    # Static products are no faster on WASM, and wrong on transformers.js 3's WebGPU.
    if target.few_transfers:
        plans = [plan for plan in plans if plan != static]
    blocks_8 = target.allows_fusion(EIGHT_BIT_BLOCKS)
    usable = [plan for plan in plans if may_be_static or STATIC not in plan.kinds.values()]
    usable += [weight_only(quantizer), *[BLOCKWISE] * (blocks_8 and 2 * size["linear"] > size["convolution"])]
    distinct = {tuple(map(plan.of, blocks)): plan for plan in reversed(usable)}
    return [plan for plan in usable if any(plan is it for it in distinct.values())]


def weight_only(quantizer: Quantizer) -> Plan:
    """The first and the last layers stay in floats while they are small. They often cause most error."""
    blocks, kept = list(quantizer.blocks.values()), {}
    for end in (blocks, blocks[::-1]):
        for block, size in zip(end, accumulate(block.size for block in end), strict=True):
            if size <= FLOAT_ENDS * quantizer.float_bytes:
                kept[block.name] = Precision.FLOAT
    return WEIGHT_ONLY.overriding(kept)


def _audio_front_end(blocks: Collection[Block], size: Mapping[Kind, int]) -> dict[str, Precision]:
    """The convolutions in front of a speech transformer, to be kept in floats.

    They see sound before any norm has evened out its loudness. One scale for a whole clip leaves its quiet
    frames no steps, and in silence the next norm magnifies even the rounding of the weights.
    """
    if not size["frames"] or size["frames"] + size["convolution"] > size["linear"] / 2:
        return {}
    # One linear layer projects their output, and a convolution after it may add the positions.
    linears = accumulate(block.kind == "linear" for block in blocks)
    front = (block for block, seen in zip(blocks, linears, strict=True) if seen < 2)
    return {block.name: Precision.FLOAT for block in front if block.kind in ("frames", "convolution")}


def renamed(plan: Plan, blocks: Collection[Block]) -> Plan:
    """A plan that leaves no block at its recipe's precision is named for what the blocks have instead."""
    precisions = {plan.of(block) for block in blocks if block.kind in plan.kinds}
    if precisions == {Precision.WEIGHTS}:
        return replace(plan, name=WEIGHT_ONLY.name)
    in_blocks = precisions - {Precision.WEIGHTS} == {Precision.BLOCKS_8}
    return replace(plan, name=BLOCKWISE.name) if in_blocks else plan
