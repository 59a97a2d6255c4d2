import math

import pytest
from huggingface_hub import hf_hub_download

from onnxship.core.errors import BadInput, TransientFault
from onnxship.hub.download import fetch, pin

REPO = "acme/sentiment"
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "1_Pooling/config.json": b"mean"}


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_pin_names_the_head_and_its_files_and_downloads_nothing(hub):
    repo = hub.seed(REPO, FILES)
    pinned = pin(REPO, None)
    assert (pinned.repo, pinned.commit) == (REPO, repo.head.sha)
    assert pinned.files == tuple(sorted([*FILES, ".gitattributes"]))
    assert "resolve" not in hub.requests


def test_pin_follows_a_tag_or_a_commit(hub):
    repo = hub.seed(REPO, FILES)
    first = repo.tags["v1"] = repo.head.sha
    repo.commit({"later.txt": "later"})
    assert pin(REPO, "v1") == pin(REPO, first)
    assert pin(REPO, "v1").commit == first


def test_fetch_takes_only_the_named_files_and_from_the_pinned_commit(hub, tmp_path):
    repo = hub.seed(REPO, FILES | {"w[1].bin": b"asked", "w1.bin": b"matched by the name as a pattern"})
    pinned = pin(REPO, None)
    repo.commit({"model.safetensors": b"newer"})
    folder = fetch(pinned, iter(["config.json", "model.safetensors", "w[1].bin"]))
    assert contents(folder) == {"config.json": b"{}", "model.safetensors": b"weights", "w[1].bin": b"asked"}
    assert folder.is_relative_to(tmp_path / "hf-home" / "hub")


def test_a_folder_can_seed_a_download(hub, tmp_path):
    (tmp_path / "saved" / "onnx").mkdir(parents=True)
    (tmp_path / "saved" / "onnx" / "model.onnx").write_bytes(b"graph")
    hub.seed(REPO, tmp_path / "saved")
    assert contents(fetch(pin(REPO, None), ["onnx/model.onnx"])) == {"onnx/model.onnx": b"graph"}


def test_a_file_that_the_commit_lacks_is_named(hub):
    hub.seed(REPO, FILES)
    with pytest.raises(BadInput, match=r"has no vocab\.txt"):
        fetch(pin(REPO, None), ["config.json", "vocab.txt"])


@pytest.mark.parametrize("source", ["acme/missing", "others/private", "./runs/best", "/no/such/folder"])
def test_an_unreadable_source_is_neither_folder_nor_model(hub, source):
    hub.seed("others/private", FILES)
    with pytest.raises(BadInput, match=r"neither a local folder nor a readable Hub model.*HF_TOKEN"):
        pin(source, None)


@pytest.mark.parametrize("status", [401, 403])
def test_a_bare_refusal_reads_as_a_missing_repo(hub, status):
    hub.seed(REPO, FILES)
    hub.fail("info", status)
    with pytest.raises(BadInput, match="neither a local folder"):
        pin(REPO, None)


def test_a_missing_revision(hub):
    hub.seed(REPO, FILES)
    with pytest.raises(BadInput, match=r"'v9'.*no such revision.*--revision"):
        pin(REPO, "v9")


def test_a_gated_repo_is_refused_when_pinned_unless_the_token_has_access(hub):
    hub.seed("others/gated", FILES, private=False, gated=True)
    with pytest.raises(BadInput, match=r"gated\. Ask for access"):
        pin("others/gated", None)
    ours = hub.seed(REPO, FILES, private=False, gated=True)
    assert pin(REPO, None).commit == ours.head.sha


def test_an_outage_does_not_pin_an_old_commit_from_the_cache(hub):
    hub.seed(REPO, FILES)
    fetch(pin(REPO, None), FILES)
    hub.fail("info", 503)
    with pytest.raises(TransientFault, match="503"):
        pin(REPO, None)


def test_an_outage_does_not_pass_half_a_snapshot_as_whole(hub):
    hub.seed(REPO, FILES)
    hf_hub_download(REPO, "config.json")
    pinned = pin(REPO, None)
    hub.fail("tree", 503, times=math.inf)
    hub.fail("resolve", 503, times=math.inf)
    with pytest.raises(TransientFault, match="503"):
        fetch(pinned, FILES)


def test_offline_uses_what_an_earlier_run_cached(hub, go_offline):
    repo = hub.seed(REPO, FILES)
    online = pin(REPO, None)
    fetch(online, ["config.json"])
    repo.commit({"config.json": "newer"})
    go_offline()
    hub.requests.clear()
    assert pin(REPO, None) == online
    assert contents(fetch(online, ["config.json"])) == {"config.json": b"{}"}
    with pytest.raises(BadInput, match="HF_HUB_OFFLINE"):
        fetch(online, ["model.safetensors"])
    assert hub.requests == []


def test_offline_uses_what_another_library_cached(hub, go_offline):
    hub.seed(REPO, FILES)
    hf_hub_download(REPO, "1_Pooling/config.json")
    go_offline()
    pinned = pin(REPO, None)
    assert contents(fetch(pinned, pinned.files)) == {"1_Pooling/config.json": b"mean"}


def test_offline_with_nothing_cached(hub, go_offline):
    go_offline()
    with pytest.raises(BadInput, match=r"nor in the Hub cache.*HF_HUB_OFFLINE"):
        pin(REPO, None)
