"""A figure for a reader who does not know its name, and what to try when a file misses."""

import math

from onnxship.core.manifest import Evidence, Figure, Verdict
from onnxship.core.variants import VARIANTS
from onnxship.gate import wording

MEANINGS = {
    "agreement": "the share of answers that are the same as {}'s",
    "minority_agreement": "the share of answers outside the commonest class that are the same as {}'s",
    "cosine": "the mean cosine between its vectors and {}'s, where 1 is the same direction,",
    "worst_cosine": "the lowest cosine between one of its vectors and {}'s",
    "neighbours_kept": "the share of {}'s nearest neighbours that it keeps",
    "batch_drift": "the furthest that a vector moves with its batch",
    "perplexity_rise": "the rise in perplexity over {}'s",
    "word_error": "the share of words that differ from {}'s transcript",
    "token_error": "the share of tokens that differ from {}'s transcript",
    "rank_correlation": "the rank correlation of its scores with {}'s",
    "score_error": "the difference from {}'s scores, as a share of their spread,",
    "margin_error": "the change in the lead of {}'s best class",
    "depth_error": "the mean difference from {}'s depths",
    "pixel_error": "the RMS difference from {}'s pixels",
    "mean_iou": "the mean overlap with {}'s classes",
    "relative_error": "the RMS difference from {}'s outputs, as a share of their spread,",
    "metric_drop": "the fall from {}'s score on the labels",
    "rms_error": "the RMS difference from {}'s outputs, as a share of their size,",
    "max_error": "the largest difference from {}'s outputs, as a share of their size,",
    "fp16_range": "the largest value inside it, as a share of what fp16 holds,",
}
NOT_IN_THE_BUDGET = ("rms_error", "max_error", "fp16_range")
FEEDINGS = ("in batches", "at full length")
MOST_MISSES = 2


def in_a_sentence(figure: Figure, reference: str) -> str:
    meaning = MEANINGS[figure.name].format(reference) if figure.name in MEANINGS else figure.name
    feeding = "".join(f" {it}" for it in FEEDINGS if it in (figure.note or ""))
    text = f"On {wording.samples(figure)}{feeding}, {meaning} is {wording.number(figure, figure.value)}"
    if figure.reference is not None:
        text += f", and {reference}'s is {wording.number(figure, figure.reference)}"
    if figure.limit is None:
        return f"{text}."
    if figure.passed or figure.value is None:
        return f"{text}. It must be {wording.limit(figure)}."
    gap = wording.number(figure, abs(figure.value - figure.limit)).replace("%", " percentage points")
    return f"{text}. It must be {wording.limit(figure)}, so it misses by {gap}."


def what_missed(verdict: Verdict, reference: str) -> list[str]:
    failed = [figure for figure in verdict.figures if not figure.passed and figure.value is not None]
    sentences = [in_a_sentence(figure, reference) for figure in failed[:MOST_MISSES]]
    return sentences or [f"The reason: {verdict.reason}."]


def things_to_try(verdict: Verdict, evidence: Evidence, max_length: int | None) -> dict[str, str]:
    """Flags, each with what it does. There are none unless a lossy file missed by a figure."""
    failed = [figure for figure in verdict.figures if not figure.passed]
    if not failed or not VARIANTS[verdict.variant].lossy:
        return {}
    flags, search = {}, verdict.recipe and verdict.recipe.search
    if search and search.timed_out:
        flags[f"--search-seconds {max(round(3 * search.seconds, -2), 300):.0f}"] = "lets the search finish"
    elif max_length and all("at full length" in (figure.note or "") for figure in failed):
        flags[f"--max-length {max(max_length // 2, 8)}"] = (
            "cuts long texts, which are the only ones that miss"
        )
    elif not evidence.exhaustive and (evidence.builtin or wording.too_few_rows(verdict, evidence)):
        rows = "your own rows" if evidence.builtin else "more rows, since so few may have missed by chance"
        flags["--data FILE"] = f"tunes and judges the file on {rows}"
    if all(figure.value is not None and figure.name not in NOT_IN_THE_BUDGET for figure in failed):
        worst_last = sorted(failed, key=lambda figure: abs((figure.value or 0) - (figure.limit or 0)))
        limits = {figure.name: _limit_met_by(figure) for figure in worst_last}
        if all(0 <= limit <= 1 for limit in limits.values()):
            given = (f"--budget {verdict.variant}.{name}={limit:g}" for name, limit in limits.items())
            flags[" ".join(given)] = "accepts this loss"
    if VARIANTS[verdict.variant].four_bit:
        flags["--variants fp32,int8"] = "ships 8 bits in place of 4"
    else:
        flags["--variants fp32,optimized"] = "ships a float file that is optimized without any loss"
    return flags


def _limit_met_by(figure: Figure) -> float:
    assert figure.value is not None
    return (math.ceil if figure.at_least is None else math.floor)(figure.value * 1000) / 1000


def advice(verdict: Verdict, evidence: Evidence, max_length: int | None) -> list[str]:
    """`things_to_try`, as lines for a terminal."""
    flags = things_to_try(verdict, evidence, max_length)
    lines = [f"  {flag} {effect}." for flag, effect in flags.items()]
    return [f"For {verdict.file}, run again with one of these:", *lines] if flags else []
