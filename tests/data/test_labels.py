import json

import numpy as np
import pytest

from onnxship.core.manifest import Figure
from onnxship.gate.measures.base import label_warnings
from support.checkpoints import edit_json
from support.data_files import class_label, lines, pairs, parquet, table

WORDS, TAGS = ["the", "it's", "Lisbon"], ["O", "O", "B-LOC"]


def only_label(selection):
    (sample,) = selection.held_out
    return sample.label


@pytest.mark.parametrize("spell", [json.dumps, str, lambda items: str(np.array(items)), " ".join])
def test_tokens_and_tags_in_a_table(spell, selected, saved):
    clean = selected(saved("a.jsonl", lines([{"tokens": WORDS, "tags": TAGS}])), "tagger")
    data = saved("a.csv", table([{"words": spell(WORDS), "ner_tags": spell(TAGS)}]))
    assert only_label(clean) == [(0, 0), (4, 0), (9, 1)]
    assert selected(data, "tagger").evidence == clean.evidence


def test_tags_follow_their_names_and_not_the_data_sets_numbers(selected, saved):
    tags = {"feature": class_label("B-LOC", "O", "B-PER"), "_type": "List"}
    data = saved("a.parquet", parquet([{"tokens": WORDS, "ner_tags": [1, 2, 0]}], ner_tags=tags))
    assert only_label(selected(data, "tagger")) == [(0, 0), (9, 1)]


@pytest.mark.parametrize(
    "cell", ["food, news", "news|food", "0 2", "['news', 'food']", "[1. 0. 1.]", "1;0;1"]
)
def test_several_labels_in_one_cell(cell, selected, saved):
    assert only_label(selected(saved("a.csv", table([{"text": "a", "labels": cell}])), "multi_label")) == [
        0,
        2,
    ]


@pytest.mark.parametrize("cell", ["Lisbon", '["Lisbon"]', "{'text': ['Lisbon'], 'answer_start': [5]}"])
def test_answers_in_one_cell(cell, selected, saved):
    data = saved("a.csv", table([{"Question": "where?", "Context": "From Lisbon", "answer": cell}]))
    assert only_label(selected(data, "answerer")) == ["Lisbon"]


def test_labels_that_count_from_1_are_refused_and_one_unknown_class_is_not(selected, refusal, saved, copy_of):
    source = copy_of("classifier")
    edit_json(source / "config.json", id2label={0: "bad", 1: "fair", 2: "good"})

    def data(*labels):
        return saved("a.csv", table([{"text": f"row {label}", "label": label} for label in labels]))

    assert "run from 1 to 3, and the model's class ids from 0 to 2" in refusal(data(1, 2, 3), source=source)
    assert pairs(selected(data(0, 1, 3), source=source)) == {"row 0": 0, "row 1": 1, "row 3": None}


def test_scores_with_a_decimal_comma(selected, refusal, saved):
    selection = selected(saved("a.csv", "query;passage;score\na;b;0,125\nc;d;n/a\n"), "reranker")
    assert pairs(selection) == {"a": 0.125, "c": None}
    assert {sample.input.second for sample in selection.held_out} == {"b", "d"}
    assert "'score' is \"1,234\"" in refusal(saved("a.csv", "text;score\na;1,234\n"), "reranker")


@pytest.mark.parametrize(("name", "write"), [("a.jsonl", lines), ("a.csv", table)])
def test_classes_named_by_numbers_are_matched_by_name_in_every_format(name, write, selected, saved, copy_of):
    edit_json((folder := copy_of("classifier")) / "config.json", id2label={0: "1", 1: "2"})
    rows = [{"text": f"{stars} stars", "label": stars} for stars in (0, 1, 2.0)]

    selection = selected(saved(name, write(rows)), source=folder)

    assert pairs(selection) == {"0 stars": None, "1 stars": 0, "2.0 stars": 1}
    assert "read as names" in selection.notes[0]


@pytest.mark.parametrize(
    ("name", "score", "rows", "classes", "warned"),
    [
        ("accuracy", 0.52, 600, 2, True),
        ("accuracy", 0.09, 600, 2, True),
        ("accuracy", 0.60, 600, 2, False),
        ("accuracy", 0.30, 600, 1000, False),
        ("accuracy", 0.40, 5, 2, False),
        ("spearman", -0.8, 600, None, True),
        ("spearman", 0.3, 600, None, False),
        ("wer", 1.0, 50, None, True),
        ("wer", 0.05, 50, None, False),
        ("entity_f1", 0.02, 50, None, True),
        ("agreement", None, 600, 2, False),
    ],
)
def test_labels_that_pytorch_only_guesses_are_pointed_out(name, score, rows, classes, warned):
    figure = Figure(name=name, output="logits", value=1, reference=score, count=rows, unit="rows")
    assert ["near chance" in note for note in label_warnings(figure, classes)] == [True] * warned
