import re
from typing import ClassVar

import numpy as np
import pytest

from onnxship.core.manifest import Evidence, Figure, Verdict
from onnxship.gate.advice import advise
from onnxship.gate.budget import Budget, Limit
from onnxship.gate.measures.base import Measure
from onnxship.gate.measures.classes import ClassScores
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.gate.wording import count_changed, in_a_sentence, limit, measured, too_few_rows


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [("move_accuracy", 0.95, "95.00%"), ("move_accuracy", 95, "95"), ("perplexity_rise", 1.5, "150.00%")],
)
def test_only_shares_are_shown_as_percentages(name, value, text):
    assert measured(Figure(name=name, output="y", value=value, count=1, unit="rows")) == text


def verdict_with(right, rows):
    figure = ClassScores(classes=2).rate("agreement", [(n < right, 1) for n in range(rows)], "rows")
    figure.at_least = 0.98
    verdict = Verdict(graph="model", variant="int8", file="int8.onnx", passed=figure.passed, figures=[figure])
    return verdict, Evidence(builtin=False, fingerprint="", rows=rows, tuning=0, held_out=rows)


@pytest.mark.parametrize(
    ("right", "rows", "outcome"), [(40, 40, "passed"), (199, 200, "passed"), (96, 100, "missed")]
)
def test_too_few_rows_are_named_with_how_many_would_do(right, rows, outcome):
    (line,) = too_few_rows(*verdict_with(right, rows))
    assert line.startswith(f"With only {rows} rows, int8.onnx may have {outcome} by chance")
    enough = int(re.search(r"About ([\d,]+) rows in all would settle it", line)[1].replace(",", ""))
    assert not too_few_rows(*verdict_with(round(right / rows * enough * 1.1), round(enough * 1.1)))
    assert too_few_rows(*verdict_with(round(right / rows * enough / 2), enough // 2))


def test_a_figure_on_its_limit_is_promised_no_number_of_rows():
    assert "might not tell" in too_few_rows(*verdict_with(98, 100))[0]


@pytest.mark.parametrize(("rows", "too_few"), [(12, True), (1200, False)])
def test_an_embedder_is_told_how_many_rows_would_do(rows, too_few):
    measure = Embeddings(output="y")
    sines = np.sqrt(2 * np.resize([0.001, 0.008], rows))
    seen = [measure.observe({"y": np.array([[1.0, 0]])}, {"y": np.array([[1, it]])}, None) for it in sines]
    cosine = Budget(measure.limits, {}).bind(measure.figures(seen)[0])
    verdict = Verdict(graph="model", variant="int8", file="int8.onnx", passed=cosine.passed, figures=[cosine])
    lines = too_few_rows(verdict, Evidence(builtin=False, fingerprint="", rows=rows, tuning=0, held_out=rows))
    assert cosine.passed and ["rows in all would settle it" in line for line in lines] == [True] * too_few


def test_a_limit_near_one_keeps_its_digits():
    figure = Figure(name="cosine", output="y", value=0.9994, count=9, unit="samples", at_least=0.99999)
    assert limit(figure) == "at least 0.99999"
    assert limit(figure.model_copy(update={"name": "agreement"})) == "at least 99.999%"
    rise = Figure(name="perplexity_rise", output="y", value=0.1, count=9, unit="tokens", at_most=0.00001)
    assert limit(rise) == "at most 0.001%"


@pytest.mark.parametrize(
    ("name", "value", "least", "text"),
    [("cosine", 0.999984, 0.99999, "0.99998"), ("agreement", 0.97999, 0.98, "97.999%")],
)
def test_a_narrow_miss_is_not_rounded_up_to_its_limit(name, value, least, text):
    assert measured(Figure(name=name, output="y", value=value, count=9, unit="rows", at_least=least)) == text


class SameSigns(Measure):
    unit: str = "signs"
    limits: ClassVar = {"kept_signs": Limit(0.9, 0.8, counted=True)}

    def observe(self, expected, actual, truth):
        return (np.sign(expected["logits"]) == np.sign(actual["logits"])).sum(), expected["logits"].size


class Shift(Measure):
    limits: ClassVar = {"shift": Limit(0.1, 0.2, floor=False)}

    def observe(self, expected, actual, truth):
        return np.abs(actual["logits"] - expected["logits"]).max()


@pytest.mark.parametrize(
    ("measure", "words", "budgets"),
    [
        (
            SameSigns(),
            "1 of 4 signs changed: kept_signs is 75.00%. It must be at least 90.00%, so it misses by 15 perc",
            1,
        ),
        (Shift(), "On 1 row, shift is 2. It must be at most 0.1, so it misses by 1.9.", 0),
    ],
)
def test_a_new_measure_is_shown_and_advised_on_without_an_entry_anywhere(measure, words, budgets):
    seen = measure.observe({"logits": np.ones(4)}, {"logits": np.array([1, 1, 1, -1.0])}, None)
    (figure,) = Budget(measure.limits, {}).checks(measure.figures([seen]))
    verdict = Verdict(graph="model", variant="int8", file="int8.onnx", outcome="failed", figures=[figure])
    evidence = Evidence(builtin=True, fingerprint="", rows=1, tuning=0, held_out=1)

    assert in_a_sentence(figure, "PyTorch").startswith(words)
    assert sum("budget" in advice.options for advice in advise(verdict, verdict, evidence, None)) == budgets


@pytest.mark.parametrize(
    ("name", "counted", "unit", "words"),
    [
        ("agreement", (202, 205), "rows", "3 of 205 answers changed"),
        ("agreement", (1, 1), "rows", "0 of 1 answer changed"),
        ("word_error", (7, 400), "words", "7 of 400 words changed"),
        ("neighbours_kept", (990, 1000), "neighbours", "10 of 1000 neighbours changed"),
    ],
)
def test_a_rate_is_told_as_a_count_of_changes(name, counted, unit, words):
    figure = SameSigns().rate(name, [counted], unit)
    assert count_changed(figure) == words
    assert in_a_sentence(figure, "PyTorch", builtin=True).startswith(f"{words}, on built-in samples: ")
