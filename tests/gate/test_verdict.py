"""Passed, failed or unproven: how much evidence it takes, and that every view says the same."""

import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxship.core.manifest import Evidence, Runtime, Verdict
from onnxship.gate import wording
from onnxship.gate.budget import Budget
from onnxship.gate.cases import Case, Cases
from onnxship.gate.judge import Finding, judge
from onnxship.gate.measures.classes import ClassScores, TokenScores
from onnxship.gate.measures.embeddings import Embeddings, PairedEmbeddings
from onnxship.gate.measures.signals import PixelClasses
from onnxship.gate.verdict import lacking_proof, rows_needed
from onnxship.release import tables
from onnxship.release.pages import no_release_page
from onnxship.verify.verifier import Findings

CLASSES, TOKENS = ClassScores(classes=2), TokenScores()
RANKS = {"failed": 0, "unproven": 1, "passed": 2}


def answers(rows, *shape):
    """Scores of two classes, which take turns at winning."""
    scores = np.resize([[1, -1], [-1, 1]], (rows * int(np.prod(shape)), 2)).astype(np.float32)
    return list(scores.reshape(rows, *shape, 2))


def finding_on(folder, measure, expected, given=None, *, long=0, labelled=False, budget=None, **evidence):
    """The first `long` answers are to inputs of full length."""
    usual = {
        "builtin": False,
        "fingerprint": "",
        "rows": len(expected),
        "tuning": 0,
        "held_out": len(expected),
    }
    cases = Cases(folder, Evidence(**usual | evidence))
    for row, answer in enumerate(expected):
        group, label = (
            "held-out-long" if row < long else "held-out",
            int(answer.argmax()) if labelled else None,
        )
        cases.add(row, Case.of(group, {"row": np.array(row)}, {measure.output: answer}, {}, label))
    limits = Budget(measure.limits, {"relative_error": 9} | (budget or {}))
    return judge(lambda inputs: {measure.output: (given or expected)[inputs["row"]]}, cases, measure, limits)


def changed(expected, rows):
    return [-answer if row in rows else answer for row, answer in enumerate(expected)]


@pytest.mark.parametrize(
    ("rows", "wrong", "budget", "outcome"),
    [
        (2, 0, {}, "unproven"),
        (48, 0, {}, "unproven"),
        (49, 0, {}, "passed"),
        (60, 1, {}, "unproven"),
        (80, 1, {}, "passed"),
        (40, 1, {}, "failed"),
        (49, 0, {"agreement": 1}, "passed"),
        (9, 0, {"agreement": 0.9}, "passed"),
        (8, 0, {"agreement": 0.9}, "unproven"),
        (2, 0, {"agreement": 0}, "unproven"),
    ],
)
def test_a_rate_must_rule_out_three_times_the_budget(tmp_path, rows, wrong, budget, outcome):
    expected = answers(rows, 1)
    assert (
        finding_on(tmp_path, CLASSES, expected, changed(expected, range(wrong)), budget=budget).outcome
        == outcome
    )


def test_the_bound_is_that_of_clopper_and_pearson(tmp_path):
    figure, proof = lacking_proof(finding_on(tmp_path, CLASSES, answers(20, 1)).figures)
    assert (figure.name, proof.inputs, proof.inputs_needed) == ("agreement", 20, 49)
    assert (proof.bound, proof.bound_limit) == pytest.approx((0.05 ** (1 / 20), 0.94))


@pytest.mark.parametrize(
    ("rows", "tokens", "outcome"), [(10, 10, "passed"), (9, 10, "unproven"), (2, 500, "unproven")]
)
def test_a_tagger_is_proven_by_its_tokens(tmp_path, rows, tokens, outcome):
    assert finding_on(tmp_path, TOKENS, answers(rows, tokens)).outcome == outcome


def test_tokens_that_err_together_count_as_one(tmp_path):
    expected = answers(100, 10)
    scattered = [np.concatenate([-it[:1], it[1:]]) if row < 10 else it for row, it in enumerate(expected)]
    assert finding_on(tmp_path / "a", TOKENS, expected, scattered).outcome == "passed"
    assert finding_on(tmp_path / "b", TOKENS, expected, changed(expected, [0])).outcome == "unproven"


@pytest.mark.parametrize(("rows", "outcome"), [(15, "unproven"), (16, "passed")])
@pytest.mark.parametrize("measure", [Embeddings(), PixelClasses()], ids=["a mean", "pixels"])
def test_other_figures_need_sixteen_inputs(tmp_path, measure, rows, outcome):
    expected = list(np.random.default_rng(0).normal(size=(rows, 1, 2, 30, 30)))
    assert finding_on(tmp_path, measure, expected).outcome == outcome


def test_made_up_samples_prove_nothing_and_a_whole_table_needs_no_more(tmp_path):
    made_up = finding_on(tmp_path / "a", CLASSES, answers(200, 1), synthetic=True)
    assert made_up.outcome == "unproven" and "made-up" in wording.why_unproven(made_up.figures)
    assert finding_on(tmp_path / "b", Embeddings(), answers(1, 1), exhaustive=True).outcome == "passed"


@pytest.mark.parametrize(("rows", "wrong"), [(2, 0), (30, 0), (60, 1)])
def test_the_rows_that_are_said_to_do_would_do(tmp_path, rows, wrong):
    expected = answers(rows, 1)
    few = finding_on(tmp_path / "few", CLASSES, expected, changed(expected, range(wrong)))
    said = int(re.search(r"About (\d+) real, distinct rows", wording.why_unproven(few.figures))[1])
    more = answers(said - said // 4, 1)

    assert said == rows_needed(lacking_proof(few.figures)[1]) <= 130
    assert finding_on(tmp_path / "more", CLASSES, more, changed(more, range(wrong))).outcome == "passed"


@pytest.mark.parametrize(
    ("change", "is_label", "agreement"),
    [
        ({"logits_per_image": np.array([[20, 20.1]])}, False, 0.9),
        ({"image_embeds": np.array([[1, 1.02, 0]])}, True, 0.9),
        ({"image_embeds": np.array([[1, 1.02, 0]])}, False, 1),
    ],
)
def test_a_pictures_winning_text_is_compared_and_a_shared_text_counts_once(change, is_label, agreement):
    measure, seen = PairedEmbeddings(), []
    for row in range(100):
        theirs = {"logits_per_image": np.array([[20.1, 20]]), "image_embeds": np.array([[1.02, 1, 0]])}
        theirs["text_embeds"] = np.eye(3)[[row % 3]]
        caption = {"tokens": [row % 3], "is_label": is_label}
        seen.append(measure.observe(theirs, theirs | change if row < 10 else theirs, caption))

    main, *others = Budget(measure.limits, {}).checks(measure.figures(seen))

    assert (main.name, main.value, main.passed) == ("agreement", agreement, agreement == 1)
    assert [(it.count, it.passed) for it in others if it.name == "cosine"] == [(100, True), (3, True)]


def views_of(finding):
    """The words beside a file in each table, and the page of a run."""
    runtimes = [Runtime(runner="here", name="Here"), Runtime(runner="gpu", name="GPU", spot_check=True)]
    spot_check = Finding.of([it.model_copy(update={"proof": None}) for it in finding.figures])
    by_runtime = Findings(runtimes, {"here": finding, "gpu": spot_check}).by_runtime
    verdict = Verdict(
        graph="model",
        variant="int8",
        file="a.onnx",
        outcome=finding.outcome,
        released=not finding.reason,
        reason=finding.reason,
        figures=finding.figures,
        runtimes=by_runtime,
    )
    verdict = Verdict.model_validate_json(verdict.model_dump_json())
    return verdict, tables.verdict_table([verdict]), tables.runtime_table([verdict], runtimes)[0]


LIMITS = st.sampled_from([0.5, 0.9, 0.95, 0.97, 0.98, 0.99, 1])


@given(
    rows=st.integers(1, 70),
    wrong=st.sets(st.integers(0, 12), max_size=4),
    long=st.integers(0, 3),
    lead=st.sampled_from([0.01, 1]),
    tagger=st.booleans(),
    synthetic=st.sampled_from([False, False, True]),
    name=st.sampled_from(["agreement", "minority_agreement", "metric_drop"]),
    limits=st.tuples(LIMITS, LIMITS).map(sorted),
)
def test_no_view_passes_a_miss_and_no_tighter_limit_passes_more(
    tmp_path_factory, rows, wrong, long, lead, tagger, synthetic, name, limits
):
    measure, expected = (TOKENS, answers(long + rows, 9)) if tagger else (CLASSES, answers(long + rows, 1))
    expected[:long] = [answer * lead for answer in expected[:long]]
    folder, given = tmp_path_factory.mktemp("cases"), changed(expected, wrong)
    default = Budget(measure.limits, {}).default(name)
    loose, tight = (1 - limit if name == "metric_drop" else limit for limit in limits)
    budgets = sorted(
        [{name: loose}, {}, {name: tight}],
        key=lambda it: it.get(name, default),
        reverse=name == "metric_drop",
    )
    options = {"long": long, "labelled": not tagger, "synthetic": synthetic}
    findings = [finding_on(folder, measure, expected, given, budget=it, **options) for it in budgets]

    for (was, looser), (now, tighter) in pairwise(zip(budgets, findings, strict=True)):
        if was.get(name, default) != now.get(name, default):
            assert RANKS[tighter.outcome] <= RANKS[looser.outcome]
    for budget, finding in zip(budgets, findings, strict=True):
        verdict, by_figure, by_runtime = views_of(finding)
        named = [it for it in verdict.figures if it.name == name]
        assert named or name != "agreement", "only the others need labels, or enough rows of a rare class"
        assert all(it.limit == budget.get(name, default) for it in named)
        beyond = any(
            it.value is None
            or not (it.at_least or -9) - 1e-9 <= it.value <= (9 if it.at_most is None else it.at_most) + 1e-9
            for it in verdict.figures
            if it.is_check
        )
        assert (verdict.outcome == "failed") == beyond and not (synthetic and verdict.passed)
        for row, figure in zip(by_figure, verdict.figures, strict=True):
            assert row["Gate"] == (verdict.outcome if figure.is_check else "not judged")
        assert by_runtime["Here"] == verdict.outcome and by_runtime["GPU"].startswith(verdict.outcome)
        assert ("passed" in no_release_page("model", [], [verdict])) == verdict.passed
