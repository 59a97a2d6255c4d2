import hashlib
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import pytest

from onnxship.core.errors import BadInput, OutsideFault, TransientFault
from onnxship.hub.readme import compose_readme
from onnxship.publish.upload import upload_release
from support.hub import READ_TOKEN, WRITE_TOKEN
from support.steps import contents

REPO = "acme/sentiment-onnx"
FP32, INT8 = "onnx/model.onnx", "onnx/model_quantized.onnx"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def release(tmp_path):
    def build(version="one", *, without=(), **fields):
        files = {
            FP32: f"fp32 {version}".encode(),
            INT8: f"int8 {version}".encode(),
            "config.json": b"{}",
            "README.md": compose_readme({"tags": ["onnx"]}, f"# Release {version}").encode(),
        }
        files = {path: data for path, data in files.items() if path not in without}
        hashes = {path: sha256(data) for path, data in files.items()}
        manifest = {"created": "2020-01-01T00:00:00Z", "files": hashes, **fields}
        folder = Path(mkdtemp(dir=tmp_path))
        (folder / "onnx").mkdir()
        for path, data in (files | {"onnxship.json": json.dumps(manifest).encode()}).items():
            (folder / path).write_bytes(data)
        return folder

    return build


def upload(folder, *, public=False):
    return upload_release(folder, REPO, public=public, message="Release sentiment")


def live(hub):
    return {path: data for path, data in hub.repos[REPO].files().items() if path != ".gitattributes"}


def assert_manifest_is_true(hub):
    files = live(hub)
    listed = json.loads(files["onnxship.json"])["files"]
    assert listed == {path: sha256(files[path]) for path in listed}


@pytest.mark.parametrize("public", [False, True])
def test_a_release_is_one_commit_in_a_new_repo(hub, release, public):
    folder = release()
    published = upload(folder, public=public)
    repo = hub.repos[REPO]
    assert [(commit.sha, commit.message) for commit in repo.commits] == [
        (published.commit, "Release sentiment")
    ]
    assert live(hub) == contents(folder)
    assert repo.private is not public
    assert published.changed
    assert published.url == f"{hub.url}/{REPO}/tree/{published.commit}"


def test_the_same_release_again_makes_no_commit(hub, release):
    first, second = upload(release()), upload(release())
    assert (second.commit, second.changed) == (first.commit, False)
    assert len(hub.repos[REPO].commits) == 1


def test_a_change_to_the_manifest_alone_is_published(hub, release):
    upload(release(recommended=FP32))
    assert upload(release(recommended=INT8)).changed
    assert json.loads(live(hub)["onnxship.json"])["recommended"] == INT8


def test_a_file_that_the_manifest_does_not_list_stays_at_home(hub, release):
    folder = release()
    (folder / "rows.jsonl").write_text("private")
    upload(folder)
    assert "rows.jsonl" not in live(hub)


@pytest.mark.parametrize("name", [FP32, "onnxship.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("[]")])
def test_a_folder_that_changed_since_verification_is_not_uploaded(hub, release, name, damage):
    folder = release()
    damage(folder / name)
    with pytest.raises(BadInput, match=name):
        upload(folder)
    assert hub.repos == {}


def test_a_read_only_token_creates_nothing(hub, release, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    with pytest.raises(BadInput, match="read-only"):
        upload(release())
    assert hub.repos == {}


@pytest.mark.parametrize("created_meanwhile", [False, True])
def test_a_private_release_never_reaches_a_public_repo(hub, release, created_meanwhile):
    if created_meanwhile:
        hub.before("create", lambda: hub.seed(REPO, private=False))
    else:
        hub.seed(REPO, private=False)
    with pytest.raises(BadInput, match="--public"):
        upload(release())
    assert (hub.repos[REPO].commits, hub.lfs_objects) == ([], {})


def test_a_hand_written_readme_and_an_old_int8_file_are_kept(hub, release):
    hub.seed(REPO, {"README.md": "---\nlicense: mit\n---\n# Ours\r\n\r\nCafé.\n", INT8: b"by hand"})
    folder = release(without=[INT8], recommended=FP32)
    before = contents(folder)
    upload(folder)
    readme = live(hub)["README.md"].decode()
    assert all(text in readme for text in ("license: mit", "# Ours\r\n\r\nCafé.\n", "# Release one"))
    assert live(hub)[INT8] == b"by hand"
    assert json.loads(live(hub)["onnxship.json"])["recommended"] == FP32
    assert_manifest_is_true(hub)
    assert contents(folder) == before
    assert not upload(folder).changed


def test_only_what_our_last_manifest_listed_is_removed(hub, release):
    upload(release())
    hub.repos[REPO].commit({"onnx/theirs.onnx": b"theirs", "config.json": None})
    folder = release("two", without=[INT8, "config.json"])
    upload(folder)
    assert live(hub) == contents(folder) | {"onnx/theirs.onnx": b"theirs"}
    assert len(hub.repos[REPO].commits) == 3


@pytest.mark.parametrize("manifest", ["{cut off", json.dumps({"files": [INT8]})])
def test_an_unreadable_manifest_in_the_repo_removes_nothing(hub, release, manifest):
    hub.seed(REPO, {"onnxship.json": manifest, INT8: b"old"})
    upload(release(without=[INT8]))
    assert live(hub)[INT8] == b"old"
    assert_manifest_is_true(hub)


def test_an_edit_to_the_readme_causes_no_release_and_survives_the_next(hub, release):
    upload(release())
    hub.repos[REPO].commit({"README.md": live(hub)["README.md"] + b"\nAsk the speech team.\n"})
    assert not upload(release()).changed
    upload(release("two"))
    readme = live(hub)["README.md"].decode()
    assert readme.endswith("\nAsk the speech team.\n")
    assert "Release two" in readme and "Release one" not in readme
    assert_manifest_is_true(hub)


def test_a_readme_in_another_encoding_is_not_overwritten(hub, release):
    hub.seed(REPO, {"README.md": "Café".encode("latin-1")})
    with pytest.raises(BadInput, match="UTF-8"):
        upload(release())


def test_front_matter_that_the_hub_refuses_is_bad_input(hub, release):
    hub.card_errors.append('"license" must be one of [mit, apache-2.0]')
    with pytest.raises(BadInput, match=r'front matter.*"license" must be'):
        upload(release())


def test_a_failure_on_the_second_file_leaves_the_last_release_whole(hub, release):
    old, new = release(), release("two")
    upload(old)
    hub.fail_second_file()
    with pytest.raises(TransientFault, match="500"):
        upload(new)
    assert live(hub) == contents(old)
    hub.heal()
    hub.requests.clear()
    upload(new)
    assert live(hub) == contents(new)
    assert hub.requests.count("lfs_put") == 1
    assert len(hub.repos[REPO].commits) == 2


@pytest.mark.parametrize("readme", [{}, {"README.md": "# Ours\n"}])
def test_a_commit_whose_reply_was_lost_is_not_made_twice(hub, release, readme):
    repo = hub.seed(REPO, readme)
    hub.lose_reply()
    with pytest.raises(TransientFault):
        upload(release())
    assert upload(release()).commit == repo.head.sha
    assert [commit.message for commit in repo.commits].count("Release sentiment") == 1


def test_a_moved_branch_is_tried_again_on_top_of_the_other_commit(hub, release):
    hub.move_branch(REPO, {"README.md": "Written meanwhile.\n"})
    with pytest.raises(TransientFault, match="branch moved"):
        upload(release())
    assert list(live(hub)) == ["README.md"]
    upload(release())
    assert b"Written meanwhile." in live(hub)["README.md"]
    assert_manifest_is_true(hub)


@pytest.mark.parametrize("path", [FP32, "config.json", "onnxship.json"])
def test_a_file_stored_wrongly_is_replaced_by_the_retry(hub, release, path):
    hub.corrupt(path)
    with pytest.raises(TransientFault, match=f"differs from the release in {path}"):
        upload(release())
    assert upload(release()).changed
    assert live(hub) == contents(release())


@pytest.mark.parametrize(
    "route",
    ["whoami", "info", "create", "tree", "validate_yaml", "preupload", "lfs_batch", "lfs_put", "commit"],
)
def test_a_gateways_error_page_on_any_route_is_transient(hub, release, route):
    hub.bad_gateway(route, times=math.inf)
    with pytest.raises(TransientFault):
        upload(release())
    hub.heal()
    assert upload(release()).changed
    assert len(hub.repos[REPO].commits) == 1


def test_an_outage_while_reading_the_readme_does_not_lose_it(hub, release):
    hub.seed(REPO, {"README.md": "# Ours\n"})
    hub.fail("resolve", 503, times=math.inf)
    with pytest.raises(TransientFault):
        upload(release())
    assert live(hub) == {"README.md": b"# Ours\n"}


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        *((status, TransientFault) for status in (408, 429, 500, 503, 504, 520)),
        *((status, BadInput) for status in (401, 403)),
        *((status, OutsideFault) for status in (400, 413)),
    ],
)
def test_only_a_status_that_can_heal_is_transient_and_none_shows_the_token(hub, release, status, expected):
    hub.fail("commit", status, message=f"No luck with {WRITE_TOKEN}")
    with pytest.raises(expected, match=f"{status}: No luck with <token>") as fault:
        upload(release())
    assert type(fault.value) is expected
    assert hub.requests.count("commit") == 1


# The client passes `timeout=None` for "info" and no time-out at all for "commit".
@pytest.mark.parametrize("route", ["info", "commit"])
def test_a_silent_hub_times_out(hub, release, monkeypatch, route):
    monkeypatch.setattr("onnxship.hub.client.SILENCE_LIMIT_S", 1.0)
    hub.stall(route)
    with pytest.raises(TransientFault, match="timed out"):
        upload(release())


def test_a_child_process_needs_only_the_environment(hub, release):
    script = (
        "import pathlib, sys\n"
        "import onnxship.release.result, onnxship.hub.readme\n"
        "assert 'huggingface_hub' not in sys.modules\n"
        "from onnxship.publish.upload import upload_release\n"
        "upload_release(pathlib.Path(sys.argv[1]), sys.argv[2], public=False, message='Release')\n"
        "assert not {'torch', 'prefect'} & set(sys.modules)\n"
    )
    folder = release()
    command = [sys.executable, "-c", script, folder, REPO]
    subprocess.run(command, env=os.environ | hub.environment(), check=True, timeout=120)
    assert live(hub) == contents(folder)


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_by_xet_is_not_retried(hub, release, status, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    hub.fail("xet_token", status, times=math.inf)
    with pytest.raises(BadInput, match=f"may not write.*answered {status}"):
        upload(release())


def test_the_retry_after_a_429_comes_when_the_window_has_reset(hub, release):
    hub.rate_limit("commit", seconds=2)
    with pytest.raises(TransientFault, match="429"):
        upload(release())
    assert upload(release()).changed


def test_a_release_in_a_newer_format_is_not_overwritten(hub, release):
    upload(release("newer"))
    hub.repos[REPO].commit({"onnxship.json": json.dumps({"format_version": 2, "graphs": []})})
    with pytest.raises(BadInput, match=r"has format 2.*Upgrade onnxship"):
        upload(release())
    assert live(hub)[FP32] == b"fp32 newer"
