"""Which differences from the live release block a publish."""

import json
from dataclasses import replace

import pytest

from onnxship.core.manifest import Figure
from onnxship.publish.comparison import Side, compare
from support.steps import Steps, contents


@pytest.fixture(scope="module")
def release(tiny, tmp_path_factory):
    return Steps.of(tiny("classifier"), out=tmp_path_factory.mktemp("live") / "out").release()


@pytest.fixture
def sides(release):
    return [Side(release.manifest.model_copy(deep=True), contents(release.folder).get) for _ in range(2)]


def kinds(sides, **budget):
    return [change.kind for change in compare(*sides, budget)]


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (lambda graph: None, []),
        (lambda graph: graph.inputs.reverse(), []),
        (lambda graph: setattr(graph.inputs[0], "shape", ["rows", "tokens"]), []),
        (lambda graph: graph.inputs.pop(), ["inputs"]),
        (lambda graph: setattr(graph.inputs[0], "shape", [1, 64]), ["inputs"]),
        (lambda graph: setattr(graph.inputs[0], "dtype", "int32"), ["inputs"]),
        (lambda graph: setattr(graph.outputs[0], "name", "scores"), ["outputs"]),
        (lambda graph: setattr(graph.outputs[0], "shape", ["batch_size", 3]), ["outputs"]),
    ],
)
def test_the_interface(sides, change, found):
    change(sides[1].manifest.graphs[0])
    assert kinds(sides) == found


def test_a_variant_may_appear_but_not_disappear(sides):
    int8 = sides[1].manifest.verdicts[1]
    int8.released, int8.reason = False, "agreement is too low"
    del sides[1].manifest.files[int8.file]
    assert [change.text for change in compare(*sides, {})] == [
        f"{int8.file} would disappear: agreement is too low."
    ]
    assert kinds(sides[::-1]) == []


def edited(side, name, change):
    content = json.loads(side.read(name))
    change(content)
    return replace(
        side, read=lambda asked: json.dumps(content).encode() if asked == name else side.read(asked)
    )


def test_the_label_order(sides):
    swapped = edited(
        sides[1], "config.json", lambda config: config.update(id2label={1: "negative", 0: "positive"})
    )
    (change,) = compare(sides[0], swapped, {})
    assert change.kind == "labels" and "0 was 'negative' and is now 'positive'" in change.text


@pytest.mark.parametrize(("shift", "flagged"), [(1e-7, False), (0.1, True)])
def test_moved_embeddings_are_flagged_and_moved_class_scores_are_not(sides, shift, flagged):
    def move(record):
        record["vectors"][0]["expected"]["logits"]["values"][0] += shift

    sides[1] = edited(sides[1], "test_vectors.json", move)
    assert kinds(sides) == []
    sides[1].manifest.task = "feature-extraction"
    assert kinds(sides) == [None] * flagged


def score(sides, values, **traits):
    for side, value in zip(sides, values, strict=True):
        figure = Figure(
            name="metric", output="logits", value=value, reference=value, count=500, unit="rows", **traits
        )
        side.manifest.verdicts[0].figures.append(figure)


@pytest.mark.parametrize(
    ("values", "higher_is_better", "budget", "found"),
    [
        ((0.91, 0.90), True, {}, []),
        ((0.91, 0.89), True, {}, ["metric"]),
        ((0.91, 0.89), True, {"metric_drop": 0.03}, []),
        ((0.80, 0.95), True, {}, []),
        ((0.10, 0.15), False, {}, ["metric"]),
        ((0.15, 0.10), False, {}, []),
        ((30.0, 29.9), True, {}, []),
        ((30.0, 29.5), True, {}, ["metric"]),
    ],
)
def test_a_metric_on_the_same_data(sides, values, higher_is_better, budget, found):
    score(sides, values, higher_is_better=higher_is_better)
    assert kinds(sides, **budget) == found


def test_metrics_on_other_data_are_not_compared_and_that_is_said(sides):
    score(sides, (0.9, 0.5))
    sides[1].manifest.evidence.fingerprint = "other"
    (change,) = compare(*sides, {})
    assert change.kind is None and "other data" in change.text
