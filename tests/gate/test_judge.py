"""The gate against stand-in models whose faults are known exactly."""

import numpy as np
import pytest

from onnxship.gate.budget import Budget
from onnxship.gate.cases import Case, Cases
from onnxship.gate.judge import judge
from onnxship.gate.measures.classes import ClassScores
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.gate.measures.outputs import Outputs
from onnxship.gate.measures.transcripts import Transcripts

TWO_CLASSES, EMBEDDINGS = ClassScores(classes=2), Embeddings()
RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(size=(100, 1, 2)).astype(np.float32)
HIDDEN = RANDOM.normal(size=(100, 1, 8)).astype(np.float32)
FLOAT_AND_LOSSY = pytest.mark.parametrize("lossy", [False, True])


@pytest.fixture
def gate(tmp_path):
    """Judge `given` against `expected`, both `{output: [row, ...]}`."""

    def run(expected, given, *, lossy, measure=TWO_CLASSES, labels=None, real=None, **budget):
        cases = Cases(tmp_path / "cases")
        for row in range(len(next(iter(expected.values())))):
            outputs = {name: rows[row] for name, rows in expected.items()}
            truth = None if labels is None else int(labels[row])
            cases.add(row, Case.of("held-out", {"row": np.array([row])}, outputs, real or {}, truth))

        def model(inputs):
            return {name: rows[inputs["row"][0]] for name, rows in given.items()}

        return judge(model, cases, measure, Budget(measure.limits, budget) if lossy else None)

    return run


def figure(finding, name):
    return next(figure for figure in finding.figures if figure.name == name)


def flipped(logits, rows):
    logits = logits.copy()
    logits[rows] = logits[rows, :, ::-1]
    return logits


@FLOAT_AND_LOSSY
def test_damage_to_the_second_output_alone_fails(gate, lossy):
    finding = gate(
        {"logits": LOGITS, "hidden": HIDDEN}, {"logits": LOGITS, "hidden": HIDDEN[::-1]}, lossy=lossy
    )
    assert "of hidden" in finding.reason and "of logits" not in finding.reason


@FLOAT_AND_LOSSY
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_value_that_is_not_finite_fails(gate, lossy, value):
    given = LOGITS.copy()
    given[57, 0, 1] = value
    assert ("NaN" if np.isnan(value) else "infinite") in gate(
        {"logits": LOGITS}, {"logits": given}, lossy=lossy
    ).reason


@FLOAT_AND_LOSSY
def test_tiny_outputs_with_flipped_signs_fail(gate, lossy):
    assert gate({"logits": LOGITS * 1e-9}, {"logits": LOGITS * -1e-9}, lossy=lossy).reason


@FLOAT_AND_LOSSY
def test_a_shape_that_would_broadcast_fails(gate, lossy):
    finding = gate({"logits": np.ones((5, 3, 1))}, {"logits": np.ones((5, 3))}, lossy=lossy)
    assert "has shape [3] where PyTorch's has [3, 1]" in finding.reason


@FLOAT_AND_LOSSY
def test_no_samples_fail(gate, lossy):
    assert gate({"logits": []}, {"logits": []}, lossy=lossy).reason == "no samples were compared"


@FLOAT_AND_LOSSY
def test_a_missing_output_fails(gate, lossy):
    assert (
        "no output 'hidden'"
        in gate({"logits": LOGITS, "hidden": HIDDEN}, {"logits": LOGITS}, lossy=lossy).reason
    )


@FLOAT_AND_LOSSY
def test_huge_logits_with_float_noise_pass(gate, lossy):
    noise = 1 + RANDOM.normal(size=LOGITS.shape) * 1e-6
    assert gate({"logits": LOGITS * 10_000}, {"logits": LOGITS * 10_000 * noise}, lossy=lossy).reason is None


def test_a_masked_score_does_not_hide_errors_in_the_others(gate):
    expected = np.concatenate([LOGITS, np.full((100, 1, 1), -1e30)], axis=-1)
    assert gate({"logits": expected}, {"logits": expected}, lossy=False).reason is None
    assert "max_error" in gate({"logits": expected}, {"logits": expected + 0.1}, lossy=False).reason


def test_one_wrong_value_among_many_fails(gate):
    expected = RANDOM.normal(size=(2, 1, 100_000))
    given = expected.copy()
    given[1, 0, 7] += 0.1
    assert gate({"logits": expected}, {"logits": given}, lossy=False).reason.startswith("max_error")


def test_padding_is_left_out_but_not_if_it_is_nan(gate):
    expected = RANDOM.normal(size=(5, 1, 3, 4))
    options = {"measure": Embeddings(pooled=False), "real": {"logits": np.array([[True, True, False]])}}
    given = expected.copy()
    given[:, :, 2] = 99
    assert gate({"logits": expected}, {"logits": given}, lossy=False, **options).reason is None
    given[:, :, 2] = np.nan
    assert "NaN" in gate({"logits": expected}, {"logits": given}, lossy=False, **options).reason


@pytest.mark.parametrize(
    ("flips", "budget", "passes"), [(2, {}, True), (3, {}, False), (3, {"agreement": 0.97}, True)]
)
def test_the_measured_agreement_decides_and_not_its_interval(gate, flips, budget, passes):
    finding = gate({"logits": LOGITS}, {"logits": flipped(LOGITS, slice(flips))}, lossy=True, **budget)
    agreement = finding.figures[0]
    assert (agreement.value, agreement.count) == (1 - flips / 100, 100)
    assert agreement.interval[0] < 0.95
    assert (finding.reason is None) == passes


@pytest.mark.parametrize(("rare_rows", "caught_by"), [(1, "minority_agreement"), (0, "margin_error")])
def test_always_giving_one_class_fails_on_lopsided_rows(gate, rare_rows, caught_by):
    expected = flipped(np.array([5, -5]) + LOGITS / 2, slice(rare_rows))
    constant = np.broadcast_to(np.array([5.0, -5.0]), expected.shape)

    finding = gate({"logits": expected}, {"logits": constant}, lossy=True)

    assert finding.figures[0].passed
    assert finding.reason.startswith(caught_by)
    assert gate({"logits": expected}, {"logits": expected + LOGITS / 100}, lossy=True).reason is None


@pytest.mark.parametrize(("flips", "passes"), [(1, True), (2, False), (8, False)])
def test_a_fall_on_labels_beyond_its_limit_fails(gate, flips, passes):
    given = flipped(LOGITS, slice(flips))
    options = {"labels": LOGITS.argmax(axis=-1).ravel(), "agreement": 0.9, "relative_error": 0.9}

    finding = gate({"logits": LOGITS}, {"logits": given}, lossy=True, **options)

    assert figure(finding, "accuracy").reference == 1
    assert figure(finding, "metric_drop").value == pytest.approx(flips / 100)
    assert (finding.reason is None) == passes


def test_a_limit_of_no_fall_on_labels_is_missed_by_one_row(gate):
    labels, given = LOGITS.argmax(axis=-1).ravel(), flipped(LOGITS, slice(1))
    finding = gate({"logits": LOGITS}, {"logits": given}, lossy=True, labels=labels, metric_drop=0)
    assert finding.reason.startswith("metric_drop of accuracy is 1.00%")


def test_embeddings_that_point_right_but_have_the_wrong_length_fail(gate):
    finding = gate({"logits": HIDDEN}, {"logits": HIDDEN * 2}, lossy=True, measure=Embeddings())
    assert finding.reason.startswith("relative_error")


def test_tuning_rows_do_not_count_for_a_lossy_file(tmp_path):
    cases = Cases(tmp_path)
    for row, group in enumerate(["tuning"] * 3 + ["held-out"] * 2):
        cases.add(row, Case.of(group, {"x": LOGITS[row]}, {"logits": LOGITS[row]}, {}))
    finding = judge(lambda inputs: {"logits": inputs["x"]}, cases, EMBEDDINGS, Budget(EMBEDDINGS.limits, {}))
    assert {figure.count for figure in finding.figures} == {2}


def test_an_exact_file_must_match_on_the_tuning_rows_too(tmp_path):
    cases = Cases(tmp_path)
    for row, (group, error) in enumerate([("tuning", 0.1), ("held-out", 0), ("held-out", 0)]):
        cases.add(row, Case.of(group, {"x": LOGITS[row] + error}, {"logits": LOGITS[row]}, {}))
    assert "rms_error" in judge(lambda inputs: {"logits": inputs["x"]}, cases, TWO_CLASSES, None).reason


@FLOAT_AND_LOSSY
def test_a_mask_of_minus_ten_thousand_does_not_hide_wrong_values(gate, lossy):
    def masked(values):
        return {"y": np.where(np.arange(8) < 2, np.float32(-1e4), values)}

    assert gate(masked(HIDDEN), masked(HIDDEN), lossy=lossy, measure=Outputs(output="y")).reason is None
    assert gate(masked(HIDDEN), masked(-HIDDEN), lossy=lossy, measure=Outputs(output="y")).reason


@pytest.mark.parametrize(
    ("expected", "constant", "check"),
    [(100 + 5 * LOGITS[..., :1], 100, "score_error"), (HIDDEN > 2.4, False, "minority_agreement")],
)
def test_a_custom_graph_that_ignores_its_input_fails(gate, expected, constant, check):
    given = np.full_like(expected, constant)
    assert gate({"y": expected}, {"y": given}, lossy=True, measure=Outputs(output="y")).reason.startswith(
        check
    )


@pytest.mark.parametrize(
    ("lead", "budget", "missed"),
    [
        (0.01, {}, None),
        (0.01, {"agreement": 0.9}, None),
        (0.01, {"agreement": 1}, "agreement"),
        (1, {}, "overturned_lead"),
        (1, {"agreement": 0.9}, "overturned_lead"),
    ],
)
def test_of_two_long_inputs_only_a_close_call_may_change(tmp_path, lead, budget, missed):
    cases, close = Cases(tmp_path), np.array([[lead, 0]], np.float32)
    cases.add(0, Case.of("held-out-long", {"x": close[:, ::-1]}, {"logits": close}, {}))
    for row, group in enumerate(["held-out-long"] + ["held-out"] * 98, start=1):
        cases.add(row, Case.of(group, {"x": LOGITS[row]}, {"logits": LOGITS[row]}, {}))
    limits = Budget(TWO_CLASSES.limits, budget | {"relative_error": 9})

    finding = judge(lambda inputs: {"logits": inputs["x"]}, cases, TWO_CLASSES, limits)

    assert [it.name for it in finding.figures if not it.passed] == ([missed] if missed else [])
    if not missed:
        assert any(it.is_check for it in finding.figures if it.name == "agreement")
        assert all(it.is_check for it in finding.figures if it.name == "agreement")


@pytest.mark.parametrize("group", ["held-out-long", "beams"])
@pytest.mark.parametrize(("changed", "outcome"), [(1, "passed"), (2, "failed")])
def test_changed_words_on_few_inputs_are_held_to_the_limit(tmp_path, group, changed, outcome):
    """Two words of 51 are 3.92%."""
    cases, measure = Cases(tmp_path), Transcripts(pieces=["", " a", " b", " c"])
    words = np.eye(4)[np.resize([1, 2], 51)]
    for row in range(6):
        given = np.concatenate([np.eye(4)[[3, 0]][:changed], words[changed:]]) if row == 0 else words
        cases.add(row, Case.of("held-out" if row else group, {"x": given}, {"logits": words}, {}))
    budget = Budget(measure.limits, {"relative_error": 9})
    assert judge(lambda inputs: {"logits": inputs["x"]}, cases, measure, budget).outcome == outcome
