"""Pushing into a repo that has files which onnxship did not put there."""

import json

import onnx
import pytest

from onnxship.core import progress
from onnxship.core.errors import BadInput, GateRefused
from onnxship.publish.holds import HOLDS
from onnxship.publish.rollback import choose_release, restore_release
from support.damage import damage_output, reversed_along
from support.steps import contents

REPO, FP32, INT8 = "acme/tiny-onnx", "onnx/model.onnx", "onnx/model_quantized.onnx"


def roll_back():
    return restore_release(REPO, choose_release(REPO, None))


def live(hub):
    return {
        path: data for path, data in hub.repos[REPO].files().items() if path not in (HOLDS, ".gitattributes")
    }


def swapped(files):
    config = json.loads(files["config.json"]) | {"id2label": {0: "positive", 1: "negative"}}
    return files | {"config.json": json.dumps(config).encode()}


def test_the_same_model_takes_over_and_a_rollback_restores_what_was_there(hub, publish, graded):
    hub.seed(REPO, graded.by_hand)
    first = publish(graded.good, data=graded.rows)
    assert first.warnings == [] and live(hub)[FP32] != graded.by_hand[FP32]

    restored = roll_back()

    assert live(hub) == graded.by_hand and restored.tag is None
    assert not restore_release(REPO, hub.repos[REPO].commits[0].sha).changed
    with pytest.raises(BadInput, match="no earlier release"):
        roll_back()
    held = publish(graded.good, data=graded.rows)
    assert held.status == "held" and "not onnxship's" in held.warnings[-1] and live(hub) == graded.by_hand

    assert publish(graded.sharper, data=graded.rows).published.changed
    hub.repos[REPO].commit({"README.md": live(hub)["README.md"] + b"Ask us.\n"})
    roll_back()
    assert live(hub) | {"README.md": b"# Ours\n"} == graded.by_hand
    assert live(hub)["README.md"].split() == b"# Ours Ask us.".split()


def test_swapped_labels_and_a_stale_file_stop_until_each_is_allowed(hub, publish, graded):
    before = swapped(graded.by_hand) | {INT8: graded.by_hand[FP32]}
    hub.seed(REPO, before)
    with pytest.raises(GateRefused, match=rf"(?s)0 was 'positive'.*{INT8} is not onnxship's.*labels,stale"):
        publish(graded.good)
    with pytest.raises(GateRefused, match=r"--allow labels,metric,stale\."):
        publish(graded.good, allow="labels,metric")
    assert live(hub) == before

    assert publish(graded.good, allow="labels,metric,stale").published.changed

    assert live(hub)[INT8] == before[INT8]
    assert publish(graded.good, data=graded.rows).warnings == []
    with pytest.raises(GateRefused, match=r"--allow stale\."):
        publish(graded.sharper, data=graded.rows)
    roll_back(), roll_back()
    assert live(hub) == before


@pytest.mark.parametrize("path", [FP32, "model.onnx"])
def test_a_model_that_is_worse_than_the_one_there_is_stopped(hub, publish, graded, path):
    files = dict(graded.by_hand)
    files[path] = files.pop(FP32)
    hub.seed(REPO, files)
    with pytest.raises(GateRefused, match=rf"accuracy of {path} went from 100\.00%"):
        publish(graded.worse, data=graded.rows, allow="stale")
    assert publish(graded.good, allow="stale").published.changed


def test_a_file_that_cannot_be_run_is_not_overwritten_unasked(hub, publish, graded):
    hub.seed(REPO, {FP32: b"another format"})
    with pytest.raises(
        GateRefused, match=r"cannot be compared\. The cause: onnx/model\.onnx is no ONNX file"
    ):
        publish(graded.good)
    assert publish(graded.good, allow="metric").warnings[0].endswith("cannot be compared.")
    roll_back()
    assert live(hub) == {FP32: b"another format"}


def test_a_tokenizer_file_that_would_override_the_new_ones_is_stale(hub, publish, graded):
    hub.seed(REPO, {"added_tokens.json": '{"train": 0}', "vocab.txt": "[PAD]"})
    with pytest.raises(GateRefused, match=r":\n- added_tokens\.json is not onnxship's.*\n.*--allow stale"):
        publish(graded.good)


def test_a_tokenizer_beside_the_graph_is_stale_too(hub, publish, graded):
    hub.seed(REPO, graded.by_hand | {"onnx/tokenizer.json": "{}", "generation_config.json": "{}"})
    with pytest.raises(
        GateRefused, match=r"generation_config\.json is not .*\n- onnx/tokenizer\.json is not"
    ):
        publish(graded.good)


def test_swapped_classes_stop_though_no_config_names_them(hub, publish, graded):
    damage_output(model := onnx.load_from_string(graded.by_hand[FP32]), "logits", reversed_along(-1))
    hub.seed(REPO, {FP32: model.SerializeToString()})
    updates = []
    with (
        progress.observed(updates.append),
        pytest.raises(GateRefused, match=r"(?s)in another order.*--allow labels\."),
    ):
        publish(graded.good, data=graded.rows)
    assert sum(update.detail.startswith("running the live") for update in updates) == 1


def test_a_fix_by_hand_is_not_undone_unasked(hub, publish, graded):
    publish(graded.good, data=graded.rows)
    hub.repos[REPO].commit({FP32: graded.by_hand[FP32]})
    with pytest.raises(GateRefused, match=rf"(?s){FP32} was changed by hand.*--allow files\."):
        publish(graded.good, data=graded.rows)
    assert live(hub)[FP32] == graded.by_hand[FP32]
    assert publish(graded.good, data=graded.rows, allow="files").published.changed


def test_another_output_name_is_a_change_of_interface(hub, publish, graded):
    hub.seed(REPO, graded.by_hand | {FP32: graded.by_hand[FP32].replace(b"logits", b"scores")})
    with pytest.raises(GateRefused, match=r"(?s)outputs of onnx/model\.onnx were scores .*--allow outputs\."):
        publish(graded.good, data=graded.rows)


def test_the_checkpoints_own_repo_takes_a_release_and_another_checkpoints_does_not(hub, publish, graded):
    before = contents(graded.good)
    hub.seed(REPO, swapped(before))
    with pytest.raises(GateRefused, match=r"(?s)config\.json is not onnxship's.*--allow labels,files\."):
        publish(graded.good)

    hub.seed(REPO, before)
    assert publish(graded.good).warnings == []
    roll_back()
    assert live(hub) == before


def test_only_our_own_bytes_are_ever_deleted(hub, publish, graded, tmp_path):
    names = ("theirs.txt", "edited.txt", "ours.txt")
    for name in names:
        (tmp_path / name).write_text(name)
    hub.seed(REPO, {"theirs.txt": "theirs.txt"})
    publish(graded.good, include=[tmp_path / name for name in names])
    hub.repos[REPO].commit({"edited.txt": "by hand"})

    publish(graded.good)

    assert [live(hub).get(name) for name in names] == [b"theirs.txt", b"by hand", None]


def test_a_rollback_passes_over_a_damaged_state_and_names_what_it_leaves(hub, publish, graded):
    publish(graded.good, data=graded.rows)
    before = live(hub)
    hub.repos[REPO].commit({"tokenizer_config.json": None})
    publish(graded.sharper, data=graded.rows)
    hub.repos[REPO].commit({INT8: b"by hand"})

    assert INT8 in roll_back().warnings[0]

    assert live(hub) == before | {INT8: b"by hand"}
