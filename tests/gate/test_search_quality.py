"""What users of search feel: an embedding's neighbours, its drift with the batch, and a reranker's order."""

import math

import numpy as np
import pytest

from onnxship.data import builtin
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.gate.measures.scores import Scores
from support.steps import Steps, write_rows

MEASURE = Embeddings(output="y")


def figures_of(verdict):
    return {figure.name: figure for figure in reversed(verdict.figures)}


def observed(theirs, ours):
    return [MEASURE.observe({"y": a[None]}, {"y": b[None]}, None) for a, b in zip(theirs, ours, strict=True)]


def test_a_vector_that_changes_its_cluster_loses_its_neighbours():
    """Each of two clusters has eleven vectors. Two change places: they keep none, and the others nine."""
    theirs = np.repeat(np.eye(8)[:2], 11, axis=0) + np.random.default_rng(0).normal(size=(22, 8)) / 50
    ours = theirs[[21, *range(1, 21), 0]]
    kept = MEASURE.figures(observed(theirs, ours))[-1]
    assert (kept.name, kept.count, kept.value) == ("neighbours_kept", 220, pytest.approx(20 * 9 / 220))
    assert MEASURE.figures(observed([*theirs, theirs[0]], [*theirs, theirs[0]]))[-1].count == 220


def test_batch_drift_leaves_out_the_files_steady_error_and_pytorchs_own_drift():
    theirs, error, own, drift = 2 * np.eye(4)[:2], [0, 0, 0.3, 0], [0, 0.2, 0, 0], [[0, 0, 0, 0.05], [0] * 4]
    alone, batched = observed(theirs, theirs + error), observed(theirs + own, theirs + own + error + drift)
    assert MEASURE.in_batches(batched, alone)[-1].value == pytest.approx(0.025)


def test_a_budget_on_drift_gets_a_recipe_without_it(tiny, counted_time):
    usual = Steps.of(tiny("sentence_encoder"), search_seconds=299).verdict("int8")
    steady = Steps.of(tiny("sentence_encoder"), budget={"batch_drift": 0.001}).verdict("int8")

    assert usual.recipe.name == "dynamic" and figures_of(usual)["batch_drift"].value > 0.001
    assert 0.5 < figures_of(usual)["neighbours_kept"].value < 1
    assert steady.released and steady.recipe.name != "dynamic"
    assert figures_of(steady)["batch_drift"].at_most == 0.001


def test_a_budget_on_neighbours_can_refuse_a_file(tiny):
    verdict = Steps.of(tiny("sentence_encoder"), budget={"neighbours_kept": 1}).verdict("int8")
    assert not verdict.released and verdict.reason.startswith("neighbours_kept of sentence_embedding is")


def test_ndcg_and_mrr_are_means_over_the_queries_that_can_be_ranked():
    ranked = {1: [(3, 0), (2, 1), (1, 0)], 2: [(9, 1), (5, 2)], 3: [(1, 1), (0, 1)]}
    lines = [
        Scores().scores({"logits": np.array([[score]])}, [label, query])
        for query, pairs in ranked.items()
        for score, label in pairs
    ]
    values = {metric.name: metric.value(np.array([it[metric] for it in lines], float)) for metric in lines[0]}
    second = 1 / math.log2(3)
    assert values["ndcg"] == pytest.approx((second + (1 + 2 * second) / (2 + second)) / 2)
    assert values["mrr"] == 0.5


def test_a_reranker_with_labels_is_scored_by_query_and_held_to_a_floor(tiny, tmp_path):
    texts = builtin.sentences()
    passages = [f"{texts[n]} {texts[n + 1]}" for n in range(40)]
    rows = [{"text": texts[n // 4], "text_pair": passages[n], "label": int(n % 4 == 0)} for n in range(40)]
    steps = Steps.of(tiny("reranker"), data=write_rows(tmp_path / "pairs.jsonl", rows), budget={"mrr": 1})

    fp32, int8 = figures_of(steps.verdict("fp32")), steps.verdict("int8")

    assert (fp32["ndcg"].count, fp32["ndcg"].unit) == (8, "queries")
    assert fp32["mrr"].value == fp32["mrr"].reference < fp32["ndcg"].value < 1
    assert not int8.passed and not figures_of(int8)["mrr"].passed


def test_a_budget_that_the_data_cannot_measure_fails_and_says_what_it_needs(tiny):
    verdict = Steps.of(tiny("reranker"), budget={"ndcg": 0.5}).verdict("int8")
    assert not verdict.passed and "it needs labels that differ" in figures_of(verdict)["ndcg"].note
