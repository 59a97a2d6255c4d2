"""A figure for a reader who does not know its name, and what to try when a file misses."""

import math
from collections.abc import Iterator, Sequence

from onnxship.core.manifest import Evidence, Figure, Verdict
from onnxship.core.variants import VARIANTS
from onnxship.gate import wording
from onnxship.gate.observations import ON_FEW_INPUTS

MEANINGS = {
    "agreement": "the share of answers that are the same as {}'s",
    "minority_agreement": "the share of answers outside the commonest class that are the same as {}'s",
    "cosine": "the mean cosine between its vectors and {}'s, where 1 is the same direction,",
    "worst_cosine": "the lowest cosine between one of its vectors and {}'s",
    "neighbours_kept": "the share of {}'s nearest neighbours that it keeps",
    "batch_drift": "the furthest that a vector moves with its batch",
    "perplexity_rise": "the rise in perplexity over {}'s",
    "word_error": "the share of words that differ from {}'s transcript",
    "mode_word_error": "the share of words that differ from {}'s transcript",
    "language_agreement": "the share in which it hears the same language as {}",
    "timestamp_agreement": "the share of timestamps within half a second of one of {}'s",
    "token_error": "the share of tokens that differ from {}'s transcript",
    "rank_correlation": "the rank correlation of its scores with {}'s",
    "score_error": "the difference from {}'s scores, as a share of their spread,",
    "margin_error": "the change in the lead of {}'s best class",
    "depth_error": "the mean difference from {}'s depths",
    "pixel_error": "the RMS difference from {}'s pixels",
    "spectral_error": "the difference from the spectrum of {}'s speech",
    "scaled_error": "the difference from {}'s forecasts, as a share of the series' usual change,",
    "mean_iou": "the mean overlap with {}'s classes",
    "relative_error": "the RMS difference from {}'s outputs, as a share of their spread,",
    "metric_drop": "the fall from {}'s score on the labels",
    "rms_error": "the RMS difference from {}'s outputs, as a share of their size,",
    "max_error": "the largest difference from {}'s outputs, as a share of their size,",
    "fp16_range": "the largest value inside it, as a share of what fp16 holds,",
}
NOT_IN_THE_BUDGET = ("rms_error", "max_error", "fp16_range")
MOST_MISSES = 2
SPOT_CHECKED = "short inputs"
"""The unit of a spot check's figures."""


def in_a_sentence(figure: Figure, reference: str) -> str:
    meaning = MEANINGS[figure.name].format(reference) if figure.name in MEANINGS else figure.name
    feeding = "".join(f" {it}" for it in ("in batches", *ON_FEW_INPUTS) if it in (figure.note or ""))
    text = f"On {wording.samples(figure)}{feeding}, {meaning} is {wording.number(figure, figure.value)}"
    if figure.reference is not None:
        text += f", and {reference}'s is {wording.number(figure, figure.reference)}"
    if figure.limit is None:
        return f"{text}."
    if figure.passed or figure.value is None:
        return f"{text}. It must be {wording.limit(figure)}."
    gap = abs(figure.value - figure.limit)
    by = f"{100 * gap:.3g} percentage points" if text.endswith("%") else f"{gap:.2g}"
    return f"{text}. It must be {wording.limit(figure)}, so it misses by {by}."


def main_figure(figures: list[Figure]) -> Figure | None:
    """The first that has a limit."""
    return next((figure for figure in figures if figure.is_check), None)


def what_missed(verdict: Verdict, reference: str) -> list[str]:
    """A figure that misses alone often misses in batches too, and is told once."""
    failed: dict[str, Figure] = {}
    for figure in verdict.figures:
        if not figure.passed and figure.value is not None:
            failed.setdefault(figure.name, figure)
    sentences = [in_a_sentence(figure, reference) for figure in list(failed.values())[:MOST_MISSES]]
    return sentences or [f"The reason: {verdict.reason}."]


def things_to_try(
    verdict: Verdict, plain: Verdict, evidence: Evidence, max_length: int | None
) -> dict[str, str]:
    """Flags, each with what it does, in the order in which to try them.

    There are none unless a lossy file missed by a figure. `plain` is the verdict on the graph's fp32 file.
    """
    failed = [figure for figure in verdict.figures if not figure.passed]
    if not failed or not VARIANTS[verdict.variant].lossy:
        return {}
    flags = _for_a_better_file(verdict, failed, evidence, max_length)
    if all(map(_budget_can_allow, failed)):
        worst_last = sorted(failed, key=lambda figure: abs((figure.value or 0) - (figure.limit or 0)))
        limits = {figure.name: _limit_met_by(figure) for figure in worst_last}
        given = (f"--budget {verdict.variant}.{name}={limit:.10g}" for name, limit in limits.items())
        flags[" ".join(given)] = "allows this much loss: the limit moves to what the file reached"
    if VARIANTS[verdict.variant].four_bit:
        flags["--variants " + "fp32," * plain.released + "int8"] = "ships 8 bits in place of 4"
    elif plain.released:
        flags["--variants fp32,optimized"] = (
            "ships an optimized float file, which loses nothing and gains less"
        )
    return flags


def _for_a_better_file(
    verdict: Verdict, failed: list[Figure], evidence: Evidence, max_length: int | None
) -> dict[str, str]:
    search, used = verdict.recipe and verdict.recipe.search, evidence.tuning + evidence.held_out
    if search and search.timed_out:
        seconds = max(round(3 * search.seconds, -2), 300)
        return {f"--search-seconds {seconds:.0f}": "spends more time on finding an accurate way to quantize"}
    if max_length and all("at full length" in (figure.note or "") for figure in failed):
        return {f"--max-length {max(max_length // 2, 8)}": "cuts the long texts, which alone miss"}
    if evidence.builtin:
        return {"--data FILE": "tunes and judges the file on your own rows"}
    if evidence.exhaustive or evidence.capped or not wording.too_few_rows(verdict, evidence):
        return {}
    more = f"--max-samples {min(evidence.rows, 4 * used)}" if evidence.rows > used else "--data FILE"
    return {more: "judges the file on more rows, since on so few it may have missed by chance"}


def _budget_can_allow(figure: Figure) -> bool:
    """A spot check has limits of its own, and no budget for a figure of ours lies outside 0 to 1."""
    if figure.value is None or figure.name in NOT_IN_THE_BUDGET or figure.unit == SPOT_CHECKED:
        return False
    return figure.name not in MEANINGS or 0 <= figure.value <= 1


def _limit_met_by(figure: Figure) -> float:
    assert figure.value is not None
    scale = 10.0 ** wording.decimals(figure)
    return (math.ceil if figure.at_least is None else math.floor)(figure.value * scale) / scale


def advice(verdicts: Sequence[Verdict], evidence: Evidence, max_length: int | None) -> Iterator[str]:
    """`things_to_try` for each file, as lines for a terminal."""
    plain = {verdict.graph: verdict for verdict in verdicts if verdict.variant == "fp32"}
    for verdict in verdicts:
        if flags := things_to_try(verdict, plain[verdict.graph], evidence, max_length):
            yield f"For {verdict.file}, run again with the first of these that suits you:"
            yield from (f"  {flag} {effect}." for flag, effect in flags.items())
