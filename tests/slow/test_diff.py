"""`diff --data` on each kind of answer."""

import re
import shutil

import onnx
import pytest
from onnx import numpy_helper

from onnxship.core.errors import BadInput
from onnxship.data import builtin
from onnxship.diff.comparison import diff_releases
from onnxship.predict.base import SETTINGS_FILE
from onnxship.settings import Settings
from support.steps import Steps, write_rows

pytestmark = pytest.mark.slow


def rows_for(column, folder):
    """The picture and the clip are larger than those that the gate takes from raw input."""
    if column == "text":
        return [{"text": text, "candidate_labels": ["film", "train"]} for text in builtin.sentences()[:6]]
    if column == "image":
        builtin.picture(1).resize((1200, 1000)).save(folder / "large.png")
    else:
        (folder / "large.wav").write_bytes(builtin.speech(9, 16000))
    return [{column: next(folder.glob("large.*")).name}]


def with_other_weights(release):
    """The last layer is negated, which turns the answers around."""
    model = onnx.load(path := release / "onnx/model.onnx")
    weights = {it.name: it for it in model.graph.initializer}
    layers = ([weights[name] for name in node.input if name in weights] for node in model.graph.node)
    *_, last = (layer for layer in layers if any(len(it.dims) == 2 for it in layer))
    for tensor in last:
        tensor.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, path)
    return release


@pytest.mark.parametrize(
    ("kind", "task", "column", "answer"),
    [
        ("tagger", None, "text", r".+ \(.+\)|nothing"),
        ("multi_label", None, "text", r"[\w, ]+"),
        ("entailer", "zero-shot-classification", "text", "film|train"),
        ("sentence_encoder", None, "text", None),
        ("image_classifier", None, "image", r"\w+"),
        ("transcriber", None, "audio", r"[A-Z ]*"),
        ("windowed_writer", None, "text", r".*"),
    ],
)
def test_other_weights_change_the_answers(kind, task, column, answer, tiny, tmp_path):
    a = Steps.of(tiny(kind), task=task, variants="fp32", out=tmp_path / "a").release().folder
    b = with_other_weights(shutil.copytree(a, tmp_path / "b"))
    rows = rows_for(column, tmp_path)
    asked = Settings.parse({"source": a, "data": write_rows(tmp_path / "rows.jsonl", rows)})

    found = diff_releases(str(a), str(b), asked).rows

    assert found.compared == len(rows) and found.changed
    for row in found.changed:
        assert row.a != row.b and re.fullmatch(answer, row.b) if answer else row.moved > 0.1

    (older := shutil.copytree(a, tmp_path / "older")).joinpath(SETTINGS_FILE).unlink()
    if kind == "windowed_writer":
        with pytest.raises(BadInput, match="does not say how to generate"):
            diff_releases(str(older), str(a), asked)
    else:
        assert diff_releases(str(older), str(a), asked).rows.changed == []
