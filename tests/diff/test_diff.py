"""What two releases' manifests say differently, and how they are named."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from promises.released import FOLDER

from onnxship.commands.overviews import print_diff
from onnxship.core.errors import BadInput
from onnxship.core.manifest import MANIFEST
from onnxship.diff.comparison import diff_releases
from onnxship.diff.sides import open_release
from onnxship.settings import Settings
from support.histories import manifest_of, put, write_release
from support.nights import onnxship

WITHOUT_DATA = Settings.parse({"source": FOLDER})


def diff(a, b):
    return diff_releases(str(a), str(b), WITHOUT_DATA)


def test_every_topic_is_told(tmp_path, capsys):
    new = manifest_of(0, accuracy=0.56, ms=12, rows="test", cpu="Xeon")
    graph, recipe = new.graphs[0], new.verdicts[1].recipe
    graph.inputs.pop()
    graph.inputs[0].shape[0], graph.outputs[0].shape[1] = "rows", 3
    recipe.name, new.settings["opset"] = "static int8", 14
    (tmp_path / "b").mkdir()
    (tmp_path / "b/vocab.txt").write_text("word")
    a = write_release(tmp_path / "a", manifest_of(0))
    b = write_release(tmp_path / "b", new, labels=("negative", "neutral\x1b[2J", "positive"))

    found = diff(a, b)

    told = {(it.topic, it.name): (it.a, it.b) for it in found.differences}
    assert told.pop(("recipe", "model_quantized.onnx"))[1].startswith("static int8")
    assert told.pop(("files", "vocab.txt"))[0] is None and all(told.pop(("files", "config.json")))
    assert told == {
        ("source", "data"): ("dev", "test"),
        ("settings", "opset"): (None, "14"),
        ("inputs", "token_type_ids of model"): ("token_type_ids (int64 [any, any])", None),
        ("outputs", "output 0 of model"): ("logits (float32 [any, 2])", "logits (float32 [any, 3])"),
        ("labels", "class 1"): ("positive", "neutral\x1b[2J"),
        ("labels", "class 2"): (None, "positive"),
        ("figures", "model_quantized.onnx: accuracy"): ("90.00% on 18 rows", "56.00% on 18 rows"),
        ("figures", "model_quantized.onnx: p50"): ("10 ms", "12 ms"),
    }
    assert ["different rows" in found.notes[0], "different machines" in found.notes[1]] == [True, True]
    print_diff(found)
    assert "neutral\\x1b[2J" in capsys.readouterr().out


def test_a_long_topic_is_cut_in_the_terminal(tmp_path, capsys):
    a, b = (write_release(tmp_path / it, manifest_of(0), labels=[it] * 100) for it in "ab")
    print_diff(diff(a, b))
    printed = capsys.readouterr().out
    assert "and 70 more" in printed and "The same in both: inputs, outputs, recipe, figures." in printed


def test_a_file_that_was_edited_is_not_taken_for_the_same(tmp_path):
    a = write_release(tmp_path / "a", manifest_of(0))
    b = shutil.copytree(a, tmp_path / "b")
    assert (diff(a, b).differences, diff(a, b).notes) == ([], [])
    (b / "onnx/model.onnx").write_text("Other weights")
    assert diff(a, b).notes == [f"Missing from {b}, or not what its manifest lists: onnx/model.onnx."]


def test_every_stored_format_opens(tmp_path):
    folders = []
    for path in sorted(FOLDER.glob("**/formats/onnxship-*.json")):
        folders.append(folder := tmp_path / f"{path.parts[-3]}-{path.stem}")
        folder.mkdir()
        shutil.copy(path, folder / MANIFEST)
    assert len(folders) > 6 and all(diff(a, b).differences for a, b in pairwise(folders))


def test_a_destination_stands_for_its_live_release_and_names_any_other(tmp_path):
    place = str(tmp_path / "ops@example")
    first, second = (put(place, manifest_of(day, accuracy=0.9 - day / 10)) for day in range(2))

    found = json.loads(onnxship("diff", f"{place}@{first}", f" {place}/ ", "--json").stdout)

    assert [found[side]["name"] for side in "ab"] == [f"{place}@{first}", f"{place}@{second}"]
    assert ["90.00% on 18 rows", "80.00% on 18 rows"] in [[it["a"], it["b"]] for it in found["differences"]]
    assert diff(f"{place}/current", Path(place).as_uri()).differences == []
    for wrong, message in (
        (f"{place}@absent", "has no revision 'absent'"),
        (tmp_path, f"has no readable {MANIFEST}"),
        (tmp_path / "absent", "Check the spelling"),
    ):
        with pytest.raises(BadInput, match=message):
            diff(wrong, place)


def test_a_key_before_a_bucket_is_not_taken_for_a_destination_and_shown():
    with pytest.raises(BadInput, match="password or a key") as refusal:
        open_release("s3://KEY:made-up-secret@models")
    assert "made-up" not in str(refusal.value)
