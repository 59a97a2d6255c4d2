import numpy as np
import pytest

from onnxship.gate.budget import Budget
from onnxship.gate.cases import Case
from onnxship.gate.measures.classes import ClassScores
from onnxship.gate.measures.transcripts import GeneratedWords
from onnxship.quantize.search.forecast import Tally, forecast
from support import checkpoints


def told_of(model, cases, measure, budget, held_out):
    tally = Tally(measure, held_out)
    for case in cases:
        tally.add(case, model(case.inputs))
    return forecast(list(tally.losses()), budget)


def test_the_forecast_of_a_rate_is_closer_to_the_truth_than_the_count_on_the_same_rows():
    measure, random, noise = ClassScores(classes=2), np.random.default_rng(0), 0.05
    truth = 1 - np.arctan(noise) / np.pi
    forecasts, counts = [], []
    for _ in range(20):
        theirs = random.normal(size=(100, 1, 2))
        ours = theirs + noise * random.normal(size=theirs.shape)
        cases = [Case.of("tuning", {"y": y}, {"logits": x}, {}) for x, y in zip(theirs, ours, strict=True)]
        budget = Budget(measure.limits, {"minority_agreement": 0, "relative_error": 1})
        told = told_of(lambda inputs: {"logits": inputs["y"]}, cases, measure, budget, 400)
        assert told.most > (1 - told.figure.value) / 0.02
        forecasts.append(told.figure.value)
        counts.append((theirs.argmax(axis=-1) == ours.argmax(axis=-1)).mean())
    assert np.abs(np.array(forecasts) - truth).mean() < np.abs(np.array(counts) - truth).mean() / 2


def test_transcripts_that_happen_not_to_change_do_not_hide_noisy_scores(tmp_path):
    checkpoints.tokenizer().save_pretrained(tmp_path)
    measure, random = GeneratedWords().with_companions(tmp_path), np.random.default_rng(0)
    words = np.array([checkpoints.tokenizer().encode("the train was dull " * 10, add_special_tokens=False)])

    def expected_error(noise):
        cases = []
        for scores in random.normal(size=(20, 1, 40, 3)):
            ours = {"log_probs": scores + noise * random.normal(size=scores.shape), "transcript": words}
            cases.append(Case.of("tuning", ours, {"log_probs": scores, "transcript": words}, {}))
        return told_of(lambda ours: ours, cases, measure, Budget(measure.limits, {}), 60)

    quiet, noisy = expected_error(0.005), expected_error(0.1)
    assert quiet.most <= 1 < noisy.most
    assert noisy.figure.value == pytest.approx(2 * np.arctan(0.1) / np.pi, rel=0.25)


@pytest.mark.parametrize(("error", "fits"), [(0.1, True), (2, False)])
def test_a_probe_whose_answer_is_near_zero_is_held_to_the_scale_of_real_rows(error, fits):
    measure, logits = ClassScores(classes=2), np.array([[4.0, -4.0]])
    cases = [Case.of("tuning", {"y": sign * logits}, {"logits": sign * logits}, {}) for sign in (1, -1) * 8]
    cases.append(Case.of("tuning-probe", {"y": logits / 100 + error}, {"logits": logits / 100}, {}))
    told = told_of(lambda inputs: {"logits": inputs["y"]}, cases, measure, Budget(measure.limits, {}), 48)
    assert (told.most <= 1) == fits
