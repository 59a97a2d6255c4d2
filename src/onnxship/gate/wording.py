"""Figures and their evidence in words, the same in every view."""

import math
import re
from collections.abc import Sequence

from onnxship.core.manifest import Evidence, Figure, Verdict
from onnxship.gate.statistics import limit_in_interval, times_the_rows
from onnxship.gate.verdict import lacking_proof, rows_needed

FEW_ROWS, MOST_ROWS_ADVISED = 30, 10_000
MOST_MISSES = 2

RATES = re.compile(r".*(agreement|accuracy|_f1|neighbours_kept)|map|mean_iou")
SHARES = re.compile(
    r".*relative_error|(depth|pixel|margin|score|word|mode_word|token|table_rms|vector)_error"
    r"|wer|token_error_rate|metric_drop|perplexity_rise|fp16_range|overturned_lead"
)
NEAR_ONE = ("cosine", "worst_cosine", "rank_correlation", "spearman", "ndcg", "mrr")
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
    "answer_agreement": "the share in which predict.py gives the labels or words of the model's own library",
    "answer_error": "the RMS difference between predict.py's numbers and those of the model's own library",
    "ending_agreement": "the share in which its last step gives what that of predict.py does",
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
"""What a figure is, for a reader who does not know its name. `{}` stands for the reference."""
SPOT_CHECKED = "spot-checked inputs"
"""The unit of a spot check's figures."""


def number(figure: Figure, value: float | None) -> str:
    if value is None:
        return "not measurable"
    if figure.name in ("rms_error", "max_error", "answer_error"):
        return f"{value:.1e}"
    if figure.name in NEAR_ONE:
        return f"{value:.{decimals(figure)}f}"
    return f"{value:.{decimals(figure) - 2}%}" if _is_share(figure) else f"{value:.4g}"


def decimals(figure: Figure) -> int:
    """Four, or as many as it takes to write the limit whole, and to tell a miss from it."""
    limit, value = figure.limit or 0, None if figure.passed else figure.value
    enough = (
        n for n in range(4, 10) if round(limit, n) == limit and (value is None or round(value, n) != limit)
    )
    return next(enough, 4)


def limit(figure: Figure) -> str:
    if figure.at_least is not None:
        return f"at least {number(figure, figure.at_least)}"
    return "" if figure.at_most is None else f"at most {number(figure, figure.at_most)}"


def measured(figure: Figure) -> str:
    """The value with its interval, and PyTorch's where there is one."""
    text = number(figure, figure.value)
    if figure.interval:
        text += " [{}, {}]".format(*(number(figure, end) for end in figure.interval))
    return text if figure.reference is None else f"{text}, PyTorch {number(figure, figure.reference)}"


def samples(figure: Figure) -> str:
    return f"{figure.count} {re.sub(r'(?<=ch)es$|s$', '', figure.unit) if figure.count == 1 else figure.unit}"


def describe(figure: Figure) -> str:
    text = f"{figure.name} of {figure.output} is {measured(figure)} on {samples(figure)}"
    if remark := circumstances(figure):
        text += f" ({remark})"
    return f"{text} and must be {limit(figure)}" if figure.is_check else f"{text}, and has no limit"


def circumstances(figure: Figure) -> str:
    """How the file was fed, and the figure's note."""
    chain = figure.chain_end and f"end to end, to {figure.chain_end}"
    feeding = None if figure.feeding == "alone" else figure.feeding
    return "; ".join(filter(None, [chain, feeding, figure.group, figure.note]))


def why_unproven(figures: Sequence[Figure]) -> str:
    """What the evidence lacks, and how many rows would do."""
    figure, proof = lacking_proof(figures)
    inputs = f"{proof.inputs} distinct input{'' if proof.inputs == 1 else 's'}"
    if not proof.inputs:
        lack = "it was checked only on made-up samples"
    elif proof.bound and proof.bound_limit and (proof.bound > proof.bound_limit) == (figure.at_least is None):
        bound, limit = number(figure, proof.bound), number(figure, proof.bound_limit)
        lack = f"on only {inputs}, its {figure.name} may truly be {bound}, and {limit} must be ruled out"
    else:
        lack = f"it was checked on only {inputs}, and needs {proof.inputs_needed}"
    return f"{lack}. About {rows_needed(proof):,} real, distinct rows in all would do"


def _is_share(figure: Figure) -> bool:
    """Whatever a measure counted is. The user's own metric may be called a rate, and count to 100 already."""
    if figure.effective_count is not None:
        return True
    if RATES.fullmatch(figure.name):
        return all((value or 0) <= 1 for value in (figure.value, figure.reference, figure.at_least))
    return bool(SHARES.fullmatch(figure.name))


def weak_evidence(evidence: Evidence) -> list[str]:
    if evidence.builtin:
        return ["The evidence is weak: only built-in samples were used. Pass your own with --data."]
    if evidence.held_out < FEW_ROWS and not evidence.exhaustive:
        return [f"The evidence is weak: the verdict rests on {evidence.held_out} of your rows. Pass more."]
    return []


def too_few_rows(verdict: Verdict, evidence: Evidence) -> list[str]:
    """A line if chance may have decided the verdict, with the number of rows that would settle it."""
    deciding = [figure for figure in verdict.figures if not figure.passed] or verdict.figures[:1]
    if verdict.outcome == "unproven" or evidence.builtin:
        return []
    if not deciding or not all(map(limit_in_interval, deciding)):
        return []
    check = min(deciding, key=times_the_rows)
    rows = (evidence.tuning + evidence.held_out) * times_the_rows(check)
    outcome = "passed" if check.passed else "missed"
    doubt = (
        f"With only {evidence.held_out} rows, {verdict.file} may have {outcome} by chance: {check.name} is "
        f"{measured(check)}, and that 95% interval includes the limit of {number(check, check.limit)}."
    )
    if evidence.capped:
        return [f"{doubt} This task uses no more rows than these."]
    if rows > MOST_ROWS_ADVISED:
        return [f"{doubt} It is so close to the limit that {MOST_ROWS_ADVISED:,} rows might not tell."]
    enough = math.ceil(rows / 10) * 10
    return [f"{doubt} About {enough:,} rows in all would settle it, if --max-samples allows them."]


def describe_evidence(evidence: Evidence) -> str:
    if evidence.exhaustive:
        return f"Checked against {evidence.reference} on every one of the {evidence.rows} rows."
    rows = "built-in samples" if evidence.builtin else f"of the data's {evidence.rows} rows"
    checked = f"Checked against {evidence.reference} on {evidence.held_out} {rows}."
    if evidence.tuning:
        checked += f" Another {evidence.tuning} were kept apart, to tune the quantization."
    return " ".join([checked, *weak_evidence(evidence)])


def count_changed(figure: Figure, builtin: bool = False) -> str:
    """A counted rate as "3 of 205 answers changed". Empty for any other figure."""
    if figure.value is None or figure.effective_count is None:
        return ""
    is_of_errors = figure.at_most is not None or SHARES.fullmatch(figure.name)
    changed = round(figure.count * (figure.value if is_of_errors else 1 - figure.value))
    counted = samples(figure.model_copy(update={"unit": "answers"}) if figure.unit == "rows" else figure)
    return f"{changed} of {counted}{_fed(figure)} changed{', on built-in samples' if builtin else ''}"


def _fed(figure: Figure) -> str:
    return "" if figure.feeding == "alone" else f" {figure.feeding}"


def in_a_sentence(figure: Figure, reference: str, builtin: bool = False) -> str:
    """The figure in plain words. One that `MEANINGS` lacks is explained by its own note."""
    meaning = f"{figure.name} ({figure.note})" if figure.note else figure.name
    if figure.name in MEANINGS:
        meaning = MEANINGS[figure.name].format(reference)
    lead = f"On {samples(figure)}{' of built-in samples' if builtin else ''}{_fed(figure)},"
    if changed := count_changed(figure, builtin):
        lead = f"{changed}:"
    text = f"{lead} {meaning} is {number(figure, figure.value)}"
    if figure.reference is not None:
        text += f", and {reference}'s is {number(figure, figure.reference)}"
    if figure.limit is None:
        return f"{text}."
    if figure.passed or figure.value is None:
        return f"{text}. It must be {limit(figure)}."
    gap = abs(figure.value - figure.limit)
    by = f"{100 * gap:.3g} percentage points" if text.endswith("%") else f"{gap:.2g}"
    return f"{text}. It must be {limit(figure)}, so it misses by {by}."


def what_missed(verdict: Verdict, reference: str, builtin: bool = False) -> list[str]:
    """Why a file was left out. A figure that misses alone often misses in batches too, and is told once."""
    if verdict.outcome == "unproven":
        return [f"It is within its limits, but {why_unproven(verdict.figures)}."]
    failed: dict[str, Figure] = {}
    for figure in verdict.figures:
        if not figure.passed and figure.value is not None:
            failed.setdefault(figure.name, figure)
    sentences = [in_a_sentence(it, reference, builtin) for it in list(failed.values())[:MOST_MISSES]]
    return sentences or [f"The reason: {verdict.reason}."]
