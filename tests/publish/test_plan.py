"""What a run decides before it exports: unchanged, or rebuilt and why."""

import errno
import hashlib
import json
import math
import shutil
from types import SimpleNamespace

import onnx
import pytest

from onnxship.catalog.outcome import Outcome
from onnxship.core import store
from onnxship.core.errors import BadInput, OutsideFault, TransientFault
from onnxship.publish.preflight import load_and_plan
from onnxship.publish.rollback import choose_release, restore_release
from onnxship.settings import Settings
from support import checkpoints
from support.damage import NEGATED_IF, above, damage_output
from support.nights import night, retrain
from support.steps import Steps, contents, write_rows

REPO, FP32 = "acme/tiny-onnx", "onnx/model.onnx"


@pytest.fixture
def source(copy_of):
    return copy_of("classifier")


@pytest.fixture(params=["folder", "repo"])
def options(request, hub, tmp_path):
    return {"out": tmp_path / "out", "variants": "fp32", "push": REPO if request.param == "repo" else None}


@pytest.fixture
def pushed(hub, tmp_path):
    return {"out": tmp_path / "out", "variants": "fp32", "push": REPO}


@pytest.fixture
def upgrade(monkeypatch):
    return lambda: monkeypatch.setitem(store.library_versions(), "onnxruntime", "99.0")


def plan(source, **options):
    return load_and_plan(Settings.parse({"source": source, **options}))[1]


def test_each_change_is_named_and_nothing_else_counts(source, options, upgrade, tmp_path):
    assert night(source, **options).reasons == ["new"]
    moved = shutil.copytree(source, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    (moved / "trainer_state.json").write_text("{}")
    assert plan(moved, **options, timeout=5).standing.status == "unchanged"

    rows = write_rows(tmp_path / "rows.jsonl", [{"text": "the train"}])
    assert plan(source, **options, data=rows).reasons == ["data"]
    assert plan(source, **options, opset=17).reasons == ["settings"]
    assert plan(source, **options, threads=2).reasons == ["settings"]
    assert plan(source, **options, force=True).reasons == ["forced"]
    checkpoints.edit_json(moved / "tokenizer_config.json", do_lower_case=False)
    assert plan(moved, **options).reasons == ["tokenizer"]
    assert plan(retrain(moved), **options).reasons == ["weights", "tokenizer"]
    upgrade()
    assert plan(source, **options).reasons == ["libraries"]


def test_a_new_worker_downloads_the_release_and_builds_nothing(source, pushed, hub, tmp_path, monkeypatch):
    first = night(source, **pushed)
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path / "empty"))

    again = night(source, **pushed | {"out": tmp_path / "other"})

    assert again.status == "unchanged" and contents(again.folder) == contents(first.folder)
    assert len(hub.repos[REPO].commits) == 1 and not (tmp_path / "empty/store/export").exists()


@pytest.mark.parametrize("written_in", ["repo", "folder"])
def test_the_users_text_is_published_once_though_the_folder_has_it_too(
    source, pushed, hub, written_in, tmp_path
):
    def live_readme():
        return hub.repos[REPO].files()["README.md"]

    note = b"\nAsk the speech team.\n"
    if written_in == "repo":
        night(source, **pushed)
        hub.repos[REPO].commit({"README.md": live_readme() + note})
        pushed["out"] = tmp_path / "new-worker"
    else:
        readme = night(source, **pushed | {"push": None}).folder / "README.md"
        readme.write_bytes(readme.read_bytes() + note)
    night(source, **pushed)
    assert (pushed["out"] / "README.md").read_bytes().endswith(note)

    assert night(source, **pushed, budget={"agreement": 0.99}).published.changed

    assert live_readme().endswith(note) and live_readme().count(note) == 1


def test_a_damaged_folder_is_mended(source, options):
    whole = contents(night(source, **options).folder)
    (options["out"] / "onnx/model.onnx").write_bytes(b"damaged")
    assert contents(night(source, **options).folder) == whole


@pytest.mark.parametrize("has_folder", [True, False])
@pytest.mark.parametrize("damage", [{"onnx/model.onnx": b"other"}, {"tokenizer.json": None}])
def test_a_damaged_repo_is_mended(source, pushed, hub, damage, has_folder):
    whole = contents(night(source, **pushed).folder)
    hub.repos[REPO].commit(damage)
    if not has_folder:
        shutil.rmtree(pushed["out"])
    assert night(source, **pushed).reasons == ["damaged"]
    assert whole.items() <= hub.repos[REPO].files().items()


def test_an_upgrade_alone_is_verified_once_and_published_only_if_asked(source, pushed, hub, upgrade):
    night(source, **pushed)
    upgrade()

    rebuilt, again = night(source, **pushed), night(source, **pushed)

    assert rebuilt.reasons == ["libraries"] and rebuilt.manifest.libraries["onnxruntime"] == "99.0"
    assert again.status == "unchanged" and len(hub.repos[REPO].commits) == 1
    assert all("not published" in release.warnings[0] for release in (rebuilt, again))
    assert night(source, **pushed, publish_upgrades=True).published.changed


def as_an_earlier_gate_left_it(hub, options, edit=None):
    """Its manifest names no gate. `edit` changes the ONNX file, and the manifest vouches for that."""
    folder = options["out"]
    manifest = json.loads((folder / "onnxship.json").read_text())
    manifest.pop("gate", None)
    if edit:
        edit(model := onnx.load(folder / FP32))
        onnx.save(model, folder / FP32)
        manifest["files"][FP32] = hashlib.sha256((folder / FP32).read_bytes()).hexdigest()
    (folder / "onnxship.json").write_text(json.dumps(manifest))
    if options["push"]:
        hub.lfs_objects[manifest["files"][FP32]] = (folder / FP32).read_bytes()
        hub.repos[REPO].commit(contents(folder))
    return contents(folder)


def test_a_release_of_an_earlier_gate_is_judged_once_and_stands_if_it_passes(
    source, options, hub, tmp_path, monkeypatch
):
    night(source, **options)
    before = as_an_earlier_gate_left_it(hub, options)
    monkeypatch.setattr("onnxship.verify.again.home", lambda: tmp_path)

    assert plan(source, **options).needs_export
    assert night(source, **options).status == "unchanged" and contents(options["out"]) == before
    assert plan(source, **options).standing.status == "unchanged"


def test_a_library_that_the_last_release_did_not_record_rebuilds_nothing(source, options, monkeypatch):
    night(source, **options)
    monkeypatch.setitem(store.library_versions(), "another-library", "1.0")
    assert night(source, **options).status == "unchanged"


@pytest.mark.parametrize("since", [{}, {"onnxship": "0.1.0"}], ids=["another gate", "an upgrade"])
def test_a_file_that_todays_gate_finds_only_unproven_stays(since, graded, options, hub):
    """Nine held-out rows prove nothing. An earlier gate passed the file on them, without its being named."""
    options |= {"data": graded.rows, "variants": None}
    folder = night(graded.good, **options | {"variants": "fp32,int8"}).folder
    unnamed = Steps.of(graded.good, **options)
    manifest = json.loads((folder / "onnxship.json").read_text())
    checkpoints.edit_json(
        folder / "onnxship.json",
        settings=unnamed.settings.recorded,
        fingerprints=unnamed.checkpoint.fingerprints,
        libraries=manifest["libraries"] | since,
    )
    before = as_an_earlier_gate_left_it(hub, options)

    for more in ({}, {"publish_upgrades": True}):
        release = night(graded.good, **options, **more)
        assert Outcome.of("model", release).status == "unchanged"
        assert release.warnings[0].startswith("onnx/model_quantized.onnx is within every limit")
    assert contents(folder) == before and "onnx/model_quantized.onnx" in before
    assert all(before.items() <= repo.files().items() for repo in hub.repos.values())

    as_an_earlier_gate_left_it(
        hub, options, lambda model: damage_output(model, "logits", f"{above('rows', 1)} {NEGATED_IF}")
    )
    rebuilt = night(graded.good, **options)
    int8 = rebuilt.manifest.verdicts[1]
    assert (rebuilt.reasons, int8.outcome, int8.released) == (["gate"], "unproven", True)


def test_a_release_that_todays_gate_refuses_is_rebuilt(source, options, hub):
    whole = contents(night(source, **options).folder)
    wrong_in_batches = f"{above('rows', 1)} {NEGATED_IF}"
    as_an_earlier_gate_left_it(hub, options, lambda model: damage_output(model, "logits", wrong_in_batches))

    release = night(source, **options)

    assert release.reasons == ["gate"] and f"refuses the last release: {FP32}" in release.warnings[0]
    assert contents(release.folder)[FP32] == whole[FP32]
    assert all(repo.files()[FP32] == whole[FP32] for repo in hub.repos.values())


@pytest.mark.xdist_group("second")  # That worker has traced the translator.
def test_an_encoder_and_decoder_without_fp32_files_are_judged_again_too(tiny, tmp_path):
    options = {"out": tmp_path / "out", "variants": "int8", "push": None, "max_samples": 24, "threads": 1}
    manifest = night(tiny("translator"), **options).manifest
    manifest.gate = "an earlier one"
    (tmp_path / "out/onnxship.json").write_text(manifest.model_dump_json())
    assert plan(tiny("translator"), **options).needs_export
    again = night(tiny("translator"), **options)
    assert (again.status, again.reasons) == ("unchanged", [])


def test_a_rollback_to_what_todays_gate_refuses_is_not_undone(source, pushed, hub):
    night(source, **pushed)
    as_an_earlier_gate_left_it(
        hub, pushed, lambda model: damage_output(model, "logits", f"{above('rows', 1)} {NEGATED_IF}")
    )
    night(source, **pushed)
    restore_release(REPO, choose_release(REPO, None))
    assert night(source, **pushed).status == "held"


def test_a_release_in_a_newer_format_stops_the_run(source, options, hub):
    newer = json.dumps({"format_version": 2, "files": {}})
    if options["push"]:
        hub.seed(REPO, {"onnxship.json": newer})
    else:
        options["out"].mkdir()
        (options["out"] / "onnxship.json").write_text(newer)
    with pytest.raises(BadInput, match=r"has format 2.*Upgrade onnxship"):
        night(source, **options)


def test_a_failed_upload_resumes_without_an_export(source, pushed, hub, monkeypatch):
    hub.fail("commit", 503, times=math.inf)
    with pytest.raises(TransientFault):
        night(source, **pushed)
    hub.heal()
    monkeypatch.setattr(store, "_build", lambda *_: pytest.fail("a step ran again"))
    assert night(source, **pushed).published.changed


def test_a_full_disk_leaves_the_last_release_whole(source, options, hub, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    whole = contents(night(source, **options).folder)
    monkeypatch.setattr("onnxship.release.assembly.shutil", SimpleNamespace(copyfile=full))
    with pytest.raises(OutsideFault, match="disk filled up"):
        night(source, **options, budget={"agreement": 0.99})
    assert contents(options["out"]) == whole
    assert all(len(repo.commits) == 1 for repo in hub.repos.values())
