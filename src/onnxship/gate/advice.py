"""What to try for a file that was left out, as options of a run."""

import math
from collections.abc import Iterator, Sequence

import yaml

from onnxship.core.manifest import Advice, Evidence, Figure, Verdict
from onnxship.core.variants import PRUNED, VARIANTS
from onnxship.gate.verdict import lacking_proof, rows_needed
from onnxship.gate.wording import MEANINGS, SPOT_CHECKED, decimals, too_few_rows

NOT_IN_THE_BUDGET = ("rms_error", "max_error", "fp16_range", "picked_tokens")


def advise(verdict: Verdict, plain: Verdict, evidence: Evidence, max_length: int | None) -> list[Advice]:
    """For a lossy file that missed by a figure or is unproven. `plain` is the graph's fp32 file."""
    if verdict.released or not VARIANTS[verdict.variant].lossy:
        return []
    if verdict.outcome == "unproven":
        return list(_for_an_unproven_file(verdict, plain, evidence))
    if not (failed := [figure for figure in verdict.figures if not figure.passed]):
        return []
    advice = list(_for_a_better_file(verdict, failed, evidence, max_length))
    if all(map(_budget_can_allow, failed)):
        worst_last = sorted(failed, key=lambda figure: abs((figure.value or 0) - (figure.limit or 0)))
        limits = {f"{verdict.variant}.{figure.name}": _limit_met_by(figure) for figure in worst_last}
        effect = "allows this much loss: the limit moves to what the file reached"
        advice.append(Advice(options={"budget": limits}, effect=effect))
    if VARIANTS[verdict.variant].four_bit:
        advice.append(_ship("int8", plain, "ships 8 bits in place of 4"))
    elif verdict.variant == PRUNED:
        advice.append(_ship("int8", plain, "ships int8 with all its neurons"))
    elif plain.released:
        effect = "ships an optimized float file, which loses nothing and gains less"
        advice.append(_ship("optimized", plain, effect))
    return advice


def as_flags(advice: Advice) -> str:
    def values(given: object) -> list[str]:
        if isinstance(given, dict):
            return [f"{name}={limit:.10g}" for name, limit in given.items()]
        return [",".join(given) if isinstance(given, list) else str(given)]

    options = advice.options.items()
    return " ".join(f"--{name.replace('_', '-')} {it}" for name, given in options for it in values(given))


def as_keys(advice: Advice) -> str:
    """As the catalog has it."""
    return yaml.safe_dump(advice.options, default_flow_style=True, width=math.inf).strip()[1:-1]


def advice_lines(verdicts: Sequence[Verdict]) -> Iterator[str]:
    """For a terminal."""
    for verdict in verdicts:
        if verdict.advice:
            yield f"For {verdict.file}, run again with the first of these that suits you:"
            yield from (f"  {as_flags(advice)} {advice.effect}." for advice in verdict.advice)


def _for_an_unproven_file(verdict: Verdict, plain: Verdict, evidence: Evidence) -> Iterator[Advice]:
    _, proof = lacking_proof(verdict.figures)
    if not evidence.capped:
        rows, used = rows_needed(proof), evidence.tuning + evidence.held_out
        effect = f"can prove the file, with about {rows} distinct rows"
        yield _more_rows(evidence, max(2 * rows, 4 * used), effect)
    yield _ship(verdict.variant, plain, "ships the file as it is, marked as unproven")


def _for_a_better_file(
    verdict: Verdict, failed: list[Figure], evidence: Evidence, max_length: int | None
) -> Iterator[Advice]:
    search = verdict.recipe and verdict.recipe.search
    if search and search.timed_out:
        seconds = int(max(round(3 * search.seconds, -2), 300))
        effect = "spends more time on finding an accurate way to quantize"
        yield Advice(options={"search_seconds": seconds}, effect=effect)
    elif max_length and all(figure.feeding == "at full length" for figure in failed):
        effect = "cuts the long texts, which alone miss"
        yield Advice(options={"max_length": max(max_length // 2, 8)}, effect=effect)
    elif evidence.builtin:
        yield Advice(options={"data": "FILE"}, effect="tunes and judges the file on your own rows")
    elif not (evidence.exhaustive or evidence.capped) and too_few_rows(verdict, evidence):
        effect = "judges the file on more rows, since on so few it may have missed by chance"
        yield _more_rows(evidence, 4 * (evidence.tuning + evidence.held_out), effect)


def _more_rows(evidence: Evidence, rows: int, effect: str) -> Advice:
    if evidence.has_more:
        return Advice(options={"max_samples": min(evidence.rows, rows)}, effect=effect)
    return Advice(options={"data": "FILE"}, effect=effect)


def _ship(variant: str, plain: Verdict, effect: str) -> Advice:
    return Advice(options={"variants": ["fp32", variant] if plain.released else [variant]}, effect=effect)


def _budget_can_allow(figure: Figure) -> bool:
    """A spot check has limits of its own, and no budget for a figure of ours lies outside 0 to 1."""
    if figure.value is None or figure.name in NOT_IN_THE_BUDGET or figure.unit == SPOT_CHECKED:
        return False
    # A measure's rate or mean has an interval, and a user's own metric has none.
    is_users_own = figure.name not in MEANINGS and (figure.interval is None or figure.reference is not None)
    return is_users_own or 0 <= figure.value <= 1


def _limit_met_by(figure: Figure) -> float:
    assert figure.value is not None
    scale = 10.0 ** decimals(figure)
    return (math.ceil if figure.at_least is None else math.floor)(figure.value * scale) / scale
