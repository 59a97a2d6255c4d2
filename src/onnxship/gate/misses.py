"""A figure, and why a file was left out, for a reader who does not know the figures' names."""

from onnxship.core.manifest import Figure, Verdict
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
    "mode_word_error": "the share of words that differ from {}'s transcript",
    "language_agreement": "the share in which it hears the same language as {}",
    "timestamp_agreement": "the share of timestamps within half a second of one of {}'s",
    "token_error": "the share of tokens that differ from {}'s transcript",
    "rank_correlation": "the rank correlation of its scores with {}'s",
    "score_error": "the difference from {}'s scores, as a share of their spread,",
    "margin_error": "the change in the lead of {}'s best class",
    "overturned_lead": "the clearest of {}'s answers that it changes, as a share of the usual lead,",
    "vector_error": "the largest difference from {} on the test vectors, as a share of the largest value,",
    "depth_error": "the mean difference from {}'s depths",
    "pixel_error": "the RMS difference from {}'s pixels",
    "spectral_error": "the difference from the spectrum of {}'s speech",
    "scaled_error": "the difference from {}'s forecasts, as a share of the series' usual change,",
    "mean_iou": "the mean overlap with {}'s classes",
    "relative_error": "the RMS difference from {}'s outputs, as a share of their spread,",
    "metric_drop": "the fall from {}'s score on the labels",
    "rms_error": "the RMS difference from {}'s outputs, as a share of their size,",
    "max_error": "the largest difference from {}'s outputs, as a share of their size,",
    "picked_tokens": "the share in which the runtime's own loop picks the tokens that {}'s would",
    "fp16_range": "the largest value inside it, as a share of what fp16 holds,",
}
MOST_MISSES = 2
SPOT_CHECKED = "spot-checked inputs"
"""The unit of a spot check's figures."""


def in_a_sentence(figure: Figure, reference: str) -> str:
    """A figure that `MEANINGS` lacks is explained by its own note."""
    meaning = f"{figure.name} ({figure.note})" if figure.note else figure.name
    if figure.name in MEANINGS:
        meaning = MEANINGS[figure.name].format(reference)
    feeding = "" if figure.feeding == "alone" else f" {figure.feeding}"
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


def what_missed(verdict: Verdict, reference: str) -> list[str]:
    """A figure that misses alone often misses in batches too, and is told once."""
    if verdict.outcome == "unproven":
        return [f"It is within its limits, but {wording.why_unproven(verdict.figures)}."]
    failed: dict[str, Figure] = {}
    for figure in verdict.figures:
        if not figure.passed and figure.value is not None:
            failed.setdefault(figure.name, figure)
    sentences = [in_a_sentence(figure, reference) for figure in list(failed.values())[:MOST_MISSES]]
    return sentences or [f"The reason: {verdict.reason}."]
