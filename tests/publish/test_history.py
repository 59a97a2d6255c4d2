"""Tags, pull requests, `releases`, `verify` and `rollback`."""

import json
import math

import pytest
from safetensors.numpy import load_file, save_file

from onnxship.core.errors import BadInput, GateRefused, TransientFault
from onnxship.publish.history import history_row, list_releases
from onnxship.publish.holds import HOLDS
from onnxship.publish.recheck import recheck
from onnxship.publish.rollback import choose_release, restore_release
from onnxship.publish.step import publish_release
from support import checkpoints
from support.hub import READ_TOKEN
from support.nights import retrain
from support.steps import Steps, contents, write_rows

REPO = "acme/tiny-onnx"
STRICTER = {"agreement": 0.99}


@pytest.fixture
def good(tiny):
    return tiny("classifier")


@pytest.fixture
def bad(copy_of):
    return retrain(copy_of("classifier"))


def roll_back(to=None):
    return restore_release(REPO, choose_release(REPO, to))


def upload(folder, source, **options):
    steps = Steps.of(source, variants="fp32", push=REPO, **options)
    return publish_release(folder, steps.exported, steps.settings)


def released(hub):
    return {path: data for path, data in hub.repos[REPO].files().items() if path != HOLDS}


def test_a_rollback_is_byte_for_byte_and_holds_the_bad_checkpoint(hub, publish, good, bad, tmp_path):
    first, before = publish(good), released(hub)
    second = publish(bad, include=[write_rows(tmp_path / "extra.jsonl", [])])
    hub.requests.clear()

    restored = roll_back()

    repo = hub.repos[REPO]
    assert released(hub) == before and len(repo.commits) == 3 and "lfs_put" not in hub.requests
    assert restored.tag == first.published.tag
    assert repo.tags == {release.published.tag: release.published.commit for release in (first, second)}
    rows = [history_row(release) for release in list_releases(REPO, 30)]
    assert [(row["Tag"], row["State"]) for row in rows] == [
        (second.published.tag, "held"),
        (restored.tag, "live"),
    ]
    assert rows[1]["Source"] == f"classifier at {first.manifest.source.fingerprint[:12]}"

    other_data = write_rows(tmp_path / "rows.jsonl", [{"text": "the train"}])
    for options in ({}, {"force": True}, {"data": other_data}):
        held = publish(bad, **options)
        assert held.status == "held" and second.published.tag in held.warnings[0]
    assert contents(held.folder).items() <= before.items() and len(repo.commits) == 3
    assert publish(good).status == "unchanged"

    assert publish(bad, allow="held").published.changed
    assert {release.held for release in list_releases(REPO, 30)} == {False}


def test_a_good_checkpoint_is_held_only_with_the_settings_that_spoilt_it(publish, good):
    publish(good)
    publish(good, budget=STRICTER)
    roll_back()
    assert publish(good, budget=STRICTER).status == "held"
    assert publish(good, budget={"agreement": 0.995}).published.changed


def add_a_licence(folder):
    (folder / "LICENSE").write_text("MIT")


def indent_the_config(folder):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()), indent=7)
    )


def save_the_weights_again(folder):
    path = folder / "model.safetensors"
    save_file(load_file(path), path, metadata={"format": "pt", "saved": "again"})


def test_a_hold_is_on_what_the_model_computes(hub, publish, good, bad):
    publish(good), publish(bad)
    roll_back()
    hub.repos[REPO].tags.clear()
    for change in (add_a_licence, indent_the_config, save_the_weights_again):
        change(bad)
    assert publish(bad).status == "held" and len(hub.repos[REPO].commits) == 3
    assert publish(good, budget=STRICTER).published.changed

    assert publish(bad, allow="held").published.changed
    assert json.loads(hub.repos[REPO].files()[HOLDS])["holds"] == []


def test_a_held_setting_stays_held_when_the_files_are_written_another_way(publish, good, copy_of):
    publish(good), publish(good, budget=STRICTER)
    roll_back()
    add_a_licence(licensed := copy_of("classifier"))
    assert publish(licensed, budget=STRICTER).status == "held"
    assert publish(licensed).published.changed


def test_correcting_the_labels_of_a_held_model_lifts_the_hold(publish, good, bad):
    publish(good), publish(bad)
    roll_back()
    checkpoints.edit_json(bad / "config.json", id2label={0: "positive", 1: "negative"})
    assert publish(bad, allow="labels").published.changed


def test_a_rollback_during_an_export_stops_its_upload(hub, publish, good, bad, tmp_path):
    publish(good)
    folder = publish(bad).folder
    roll_back()
    with pytest.raises(GateRefused, match="--allow held"):
        upload(folder, bad)


def test_rollbacks_go_further_back_and_to_a_tag_forward_again(hub, publish, good, bad):
    tags = [
        publish(good).published.tag,
        publish(good, budget=STRICTER).published.tag,
        publish(bad).published.tag,
    ]
    hub.repos[REPO].commit({"notes.txt": "ours"})
    assert [roll_back().tag, roll_back().tag] == [tags[1], tags[0]]
    assert [release.tag for release in list_releases(REPO, 1)] == [tags[2], tags[0]]
    with pytest.raises(BadInput, match="no earlier release"):
        roll_back()
    assert roll_back(tags[2]).tag == tags[2] and publish(bad).status == "unchanged"
    assert released(hub)["notes.txt"] == b"ours"


def test_a_rollback_keeps_what_was_written_in_the_readme_since(hub, publish, good, bad):
    publish(good)
    card = released(hub)["README.md"]
    publish(bad)
    hub.repos[REPO].commit({"README.md": released(hub)["README.md"] + b"\nAsk the speech team.\n"})
    roll_back()
    assert released(hub)["README.md"] == card + b"\nAsk the speech team.\n"


def test_a_rollback_whose_reply_was_lost_is_made_once(hub, publish, good, bad):
    publish(good), publish(bad)
    commit = choose_release(REPO, None)
    hub.lose_reply()
    with pytest.raises(TransientFault):
        restore_release(REPO, commit)
    assert not restore_release(REPO, commit).changed and len(hub.repos[REPO].commits) == 3


def test_a_rollback_refuses_what_is_no_whole_release(hub, publish, good, bad, monkeypatch):
    empty = hub.seed(REPO, {"notes.txt": "ours"}).head.sha
    publish(good)
    damaged = hub.repos[REPO].commit({"tokenizer.json": "{}"}).sha
    tag = publish(bad).published.tag
    for to, cause in (
        ("v9", "no revision 'v9'"),
        (empty, "holds no release"),
        (damaged, "tokenizer.json differ"),
    ):
        with pytest.raises(BadInput, match=cause):
            roll_back(to)
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    with pytest.raises(BadInput, match="may not write"):
        roll_back(next(other for other in hub.repos[REPO].tags if other != tag))
    assert len(hub.repos[REPO].commits) == 4


def test_a_release_whose_tag_failed_gets_it_from_the_next_run(hub, publish, good):
    hub.fail("tag", 503, times=math.inf)
    with pytest.raises(TransientFault):
        publish(good)
    hub.heal()
    again = publish(good)
    assert again.status == "unchanged" and hub.repos[REPO].tags == {
        again.published.tag: again.published.commit
    }


def test_a_pull_request_is_opened_once_and_tagged_when_merged(hub, publish, good, bad):
    publish(good)
    repo = hub.repos[REPO]
    hub.lose_reply()
    with pytest.raises(TransientFault):
        publish(bad, pull_request=True)

    waiting = publish(bad, pull_request=True)
    retried = upload(waiting.folder, bad, pull_request=True)
    assert waiting.published.url == retried.url == f"{hub.url}/{REPO}/discussions/1"
    repo.pull_requests[0].status = "closed"
    assert "closed" in publish(bad, pull_request=True).warnings[0]
    assert (len(repo.commits), len(repo.pull_requests), len(repo.tags)) == (1, 1, 1)

    repo.pull_requests[0].author = "someone-else"
    assert publish(bad, pull_request=True).published.pull_request == 2
    repo.merge(2)
    assert repo.tags[publish(bad, pull_request=True).published.tag] == repo.head.sha


def test_a_closed_pull_request_whose_ref_is_gone_is_not_opened_again(hub, publish, good, bad, tmp_path):
    publish(good), publish(bad, pull_request=True)
    (request,) = hub.repos[REPO].pull_requests
    request.status, request.has_ref = "closed", False
    for out in ("out", "new-worker"):
        release = publish(bad, pull_request=True, out=tmp_path / out)
        assert "closed" in release.warnings[0] and (release.folder / "onnx/model.onnx").exists()
    assert hub.repos[REPO].pull_requests == [request]


def test_a_pull_request_needs_no_write_access(hub, publish, good, monkeypatch):
    repo = hub.seed("lab/theirs", {"README.md": "Theirs"}, private=False)
    options = {"push": "lab/theirs", "public": True}
    with pytest.raises(BadInput, match="may not write"):
        publish(good, **options)

    assert publish(good, **options, pull_request=True).published.pull_request == 1
    repo.merge(1)
    assert publish(good, **options, pull_request=True).status == "unchanged" and not repo.tags

    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    with pytest.raises(BadInput, match="read-only"):
        publish(good, **options, pull_request=True)


def test_a_breaking_change_is_not_published_unless_allowed(hub, publish, good):
    before = contents(publish(good, variants=None).folder)

    with pytest.raises(GateRefused, match=r"(?s)quantized.onnx would disappear.*--allow labels,variants"):
        publish(good, allow="labels")

    assert len(hub.repos[REPO].commits) == 1 and before.items() <= released(hub).items()
    assert "would disappear" in publish(good, allow="variants").warnings[0]


def test_verify_checks_a_folder_and_a_clean_download(hub, publish, good):
    release = publish(good)
    (release.folder / "README.md").write_text("Our own words.")
    assert "is sound" in recheck(str(release.folder), None) and "is sound" in recheck(REPO, None)

    hub.repos[REPO].commit({"onnx/model.onnx": b"other", "config.json": None})
    with pytest.raises(GateRefused, match=r"(?s)config\.json is missing.*model\.onnx does not have the hash"):
        recheck(REPO, None)
    assert "is sound" in recheck(REPO, release.published.tag)
    for place, cause in (
        (str(good), "no readable onnxship.json"),
        ("acme/absent", "neither a release folder"),
    ):
        with pytest.raises(BadInput, match=cause):
            recheck(place, None)


def test_verify_catches_a_wrong_file_under_a_right_hash(good, bad, tmp_path):
    right, wrong = (
        Steps.of(it, out=tmp_path / str(n), variants="fp32").release() for n, it in enumerate((good, bad))
    )
    right.recommended.write_bytes(wrong.recommended.read_bytes())
    hashes = right.manifest.files | {"onnx/model.onnx": wrong.manifest.files["onnx/model.onnx"]}
    checkpoints.edit_json(right.folder / "onnxship.json", files=hashes)
    with pytest.raises(GateRefused, match=r"(?s)not sound.*model\.onnx"):
        recheck(str(right.folder), None)


def test_a_manifest_that_points_outside_its_release_is_not_followed(hub, publish, good):
    folder = publish(good).folder
    checkpoints.edit_json(folder / "onnxship.json", files={"../outside": "0" * 64})
    hub.repos[REPO].commit({"onnxship.json": (folder / "onnxship.json").read_bytes()})
    with pytest.raises(BadInput, match="no readable"):
        recheck(REPO, None)
