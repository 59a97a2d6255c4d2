"""Each measure on answers small enough to work out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxship.gate.budget import Budget
from onnxship.gate.measures.classes import ClassScores, LabelSets, Spans, TokenScores
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.gate.measures.scores import Scores
from onnxship.gate.measures.transcripts import NextTokens, Transcripts, plain_words
from onnxship.gate.statistics import rank_correlation, rate_interval

LETTERS = Transcripts(pieces=["", " ", "A", "B"], has_words=True)
PHONEMES = Transcripts(pieces=["", "n", "tʃ", "ə"], has_words=False)


def choosing(*classes, of=4):
    return {"logits": np.eye(of)[list(classes)]}


def values(measure, *pairs, truth=None):
    figures = measure.figures([measure.observe(expected, actual, truth) for expected, actual in pairs])
    return {figure.name: figure.value for figure in figures}


@pytest.mark.parametrize(
    ("measure", "limits"),
    [
        (ClassScores(classes=100), {"agreement": 0.98}),
        (ClassScores(classes=101), {"agreement": 0.95}),
        (LabelSets(), {"agreement": 0.98}),
        (Scores(), {"rank_correlation": 0.99, "score_error": 0.05}),
        (TokenScores(labels=[]), {"agreement": 0.99}),
        (LETTERS, {"word_error": 0.03}),
        (PHONEMES, {"token_error": 0.03}),
        (Embeddings(), {"cosine": 0.995, "worst_cosine": 0.98}),
        (Spans(), {"agreement": 0.95}),
    ],
)
def test_the_default_budgets(measure, limits):
    assert {name: measure.limits[name].value for name in limits} == limits


def test_labels_that_neither_side_sets_do_not_count():
    expected, actual = ({"logits": np.array([[1, 1, sign] + [-1] * 97])} for sign in (1, -1))
    assert values(LabelSets(), (expected, actual)) == {"agreement": 2 / 3}
    assert LabelSets().score(actual, [0, 5]) == (2, 4)


def test_scores_are_held_to_their_order_and_their_spread():
    pairs = [({"logits": np.array([[a]])}, {"logits": np.array([[a + 1]])}) for a in (100.0, 104.0)]
    assert values(Scores(), *pairs) == pytest.approx({"rank_correlation": 1, "score_error": 0.5})
    assert values(Scores(), pairs[0]) == {"rank_correlation": None, "score_error": None}


def test_ctc_merges_repeats_but_not_across_a_blank():
    assert LETTERS.decode(choosing(2, 2, 0, 2, 1, 1, 3)) == ["AA", "B"]
    assert values(LETTERS, (choosing(2, 1, 3, 1, 2, 1, 3), choosing(2, 1, 3, 1, 3, 1, 3))) == {
        "word_error": 0.25
    }
    assert LETTERS.score(choosing(2, 1, 3), "a, b. a") == (1, 3)


def test_phonemes_count_token_by_token():
    assert values(PHONEMES, (choosing(1, 2, 3, 1), choosing(1, 2, 0, 1))) == {"token_error": 0.25}


def test_silence_on_both_sides_proves_nothing():
    assert values(LETTERS, (choosing(0), choosing(0))) == {"word_error": None}


def test_an_entity_counts_only_if_it_is_whole():
    tags = TokenScores(labels=["O", "B-LOC", "I-LOC", "B-PER"])
    truth = list(enumerate([1, 2, 0, 3]))
    assert tags.score(choosing(1, 2, 0, 3), truth) == (4, 4)
    assert tags.score(choosing(1, 0, 0, 3), truth) == (2, 4)
    assert tags.score(choosing(1, 1, 0, 3), truth) == (2, 5)


def test_a_span_lies_in_the_context_and_ends_after_it_starts():
    passage = {
        "first_token": 1,
        "offsets": [(0, 3), (4, 7), (8, 11)],
        "text": "the red bus",
        "answers": ["a bus"],
    }
    answer = {"start_logits": np.array([9, 0, 5, 1.0]), "end_logits": np.array([9, 4, 1, 3.0])}
    assert Spans().score(answer, passage) == (pytest.approx(2 / 3), 1)
    other = answer | {"end_logits": np.array([9, 4, 3.5, 3.0])}
    assert values(Spans(), (answer, answer), (answer, other), truth=passage) == {"agreement": 0.5}


def test_cosines_are_taken_sample_by_sample():
    expected, actual = ({"logits": np.array([[1.0, 0], second])} for second in ([100, 0], [0, 0]))
    assert values(Embeddings(), (expected, actual)) == {"cosine": 0.5, "worst_cosine": 0}


def test_the_interval_of_a_rate_is_wilsons():
    assert rate_interval(np.array([[1, 1]] * 81 + [[0, 1]] * 182)) == pytest.approx(
        (0.2553, 0.3662), abs=1e-4
    )


def test_errors_that_come_in_whole_rows_widen_the_interval():
    low, high = rate_interval(np.array([[50, 50]] * 9 + [[0, 50]]))
    assert high - low > 0.25


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)).map(sorted), min_size=1, max_size=8))
def test_an_interval_holds_its_rate(rows):
    counts = np.array([*rows, (1, 2)], dtype=float)
    low, high = rate_interval(counts)
    assert 0 <= low <= counts[:, 0].sum() / counts[:, 1].sum() <= high <= 1


def test_tied_values_share_a_rank():
    assert rank_correlation(np.array([[1, 1], [2, 2], [2, 3], [3, 4]])) == pytest.approx(0.948683)


def test_a_script_without_spaces_is_counted_by_character():
    assert plain_words("It's late. 火车晚了\uff0c对吗\uff1f") == ["it's", "late", *"火车晚了对吗"]


@pytest.mark.parametrize(("on_own_output", "passes"), [(False, True), (True, False)])
def test_on_its_own_output_a_lower_perplexity_does_not_excuse_other_tokens(on_own_output, passes):
    """The columns are PyTorch's best token, the best other one, and the one that follows."""
    theirs = np.tile(np.log([0.4, 0.3, 0.4]), (1, 10, 1))
    ours = np.concatenate([np.tile(np.log([0.9, 0.05, 0.9]), (1, 7, 1)), theirs[:, :3, [1, 0, 1]]], axis=1)
    measure = NextTokens(on_own_output=on_own_output)
    rise, agreement = measure.figures([measure.observe({"log_probs": theirs}, {"log_probs": ours}, None)])
    assert rise.value < 0 and agreement.value == 0.7
    assert Budget(measure.limits, {}).bind(agreement).passed == passes
