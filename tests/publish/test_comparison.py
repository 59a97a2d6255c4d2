"""Which differences between two manifests block a publish."""

import pytest

from onnxship.publish.review import compare_records
from support.steps import Steps


@pytest.fixture(scope="module")
def release(tiny, tmp_path_factory):
    return Steps.of(tiny("classifier"), out=tmp_path_factory.mktemp("live") / "out").release()


@pytest.fixture
def sides(release):
    return [release.manifest.model_copy(deep=True) for _ in range(2)]


def kinds(sides):
    return [change.kind for change in compare_records(*sides)]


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
    change(sides[1].graphs[0])
    assert kinds(sides) == found


def test_a_variant_may_appear_but_not_disappear(sides):
    int8 = sides[1].verdicts[1]
    int8.released, int8.reason = False, "agreement is too low"
    del sides[1].files[int8.file]
    assert [change.text for change in compare_records(*sides)] == [
        f"{int8.file} would disappear: agreement is too low."
    ]
    assert kinds(sides[::-1]) == []
