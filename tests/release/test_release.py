import hashlib
import json

import pytest

from onnxship.commands.terminal import print_release
from onnxship.core.errors import BadInput, GateRefused
from onnxship.release import folder as release_folder
from onnxship.release.folder import check_folder
from support import checkpoints
from support.steps import Steps, contents

OUT_OF_REACH = {"relative_error": 0}


@pytest.fixture
def steps(tiny, tmp_path):
    return lambda **options: Steps.of(tiny("classifier"), out=tmp_path / "out", **options)


def test_the_manifest_lists_every_other_file(steps):
    files = contents(steps().release().folder)
    manifest = json.loads(files.pop("onnxship.json"))
    assert manifest["format_version"] == 1
    assert manifest["files"] == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    assert {"onnx/model.onnx", "onnx/model_quantized.onnx", "config.json", "tokenizer.json"} < set(files)


def test_every_view_says_that_built_in_samples_are_weak_evidence(steps, capsys):
    print_release(release := steps().release())
    card = (release.folder / "README.md").read_text()
    assert "evidence is weak" in capsys.readouterr().out and "evidence is weak" in card
    assert card.startswith("---\nlicense: mit\n") and "Not tested" in card


@pytest.mark.parametrize(("int8_ms", "recommended"), [(5, "model_quantized"), (9.9, "model"), (12, "model")])
def test_int8_is_recommended_only_if_it_is_clearly_faster(steps, int8_ms, recommended):
    release = steps().release(fp32=10, int8=int8_ms)
    assert release.recommended == release.folder / f"onnx/{recommended}.onnx"
    assert ("smaller but slower" in (release.folder / "README.md").read_text()) == (int8_ms == 12)


def test_int8_that_misses_is_left_out_with_its_figures_and_its_old_file_goes(steps):
    steps().release()
    release = steps(budget=OUT_OF_REACH).release()
    assert [path.name for path in (release.folder / "onnx").iterdir()] == ["model.onnx"]
    assert "model_quantized.onnx was left out: relative_error" in (release.folder / "README.md").read_text()


def test_int8_that_was_asked_for_and_misses_fails_the_run(steps):
    with pytest.raises(GateRefused, match="must be at most 0") as refused:
        steps(budget=OUT_OF_REACH, variants="fp32,int8").release()
    assert [verdict.passed for verdict in refused.value.verdicts] == [True, False]


def test_only_the_variants_asked_for_are_released(steps):
    assert [path.name for path in (steps(variants="int8").release().folder / "onnx").iterdir()] == [
        "model_quantized.onnx"
    ]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_rerun_is_unchanged_and_keeps_the_users_text(steps, can_exchange, monkeypatch, tmp_path):
    if not can_exchange:
        monkeypatch.setattr(release_folder, "_exchange", lambda *folders: False)
    assert [steps().release().status for _ in range(2)] == ["released", "unchanged"]
    readme = tmp_path / "out/README.md"
    readme.write_text(readme.read_text() + "\nOur own notes.\n")
    steps(variants="fp32").release()
    assert readme.read_text().endswith("\nOur own notes.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_failure_after_staging_leaves_the_last_release(steps, tmp_path):
    steps().release()
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), steps(variants="fp32").stage():
        raise KeyboardInterrupt
    assert contents(tmp_path) == before


def test_a_file_of_the_users_is_never_deleted(steps, tmp_path):
    steps().release()
    with pytest.raises(BadInput, match=r"onnx/notes\.txt"), steps().stage():
        (tmp_path / "out/onnx/notes.txt").write_text("mine")
    assert (tmp_path / "out/onnx/notes.txt").read_text() == "mine"
    with pytest.raises(BadInput, match="is a file"):
        check_folder(tmp_path / "out/onnx/notes.txt/release")


def test_data_and_paths_in_the_checkpoint_folder_stay_there(copy_of, tmp_path):
    folder = copy_of("classifier")
    (folder / "train.json").write_text('{"text": "private"}')
    checkpoints.edit_json(folder / "config.json", _name_or_path="/private/run")
    checkpoints.edit_json(folder / "tokenizer_config.json", special_tokens_map_file="/private/map.json")
    release = Steps.of(folder, out=tmp_path / "out", name="tiny", variants="fp32").release()
    assert not any(b"private" in content for content in contents(release.folder).values())
    assert release.recommended.name == "tiny.onnx"


def test_of_a_checkpoints_code_only_what_the_model_imports_ships(tmp_path):
    checkpoints.with_own_code(tmp_path, "from .layers import head")
    for name in ("layers.py", "train.py"):
        (tmp_path / name).write_text("head = None")
    companions = Steps.of(tmp_path, trust_remote_code=True).checkpoint.companions
    assert [name for name in companions if name.endswith(".py")] == ["layers.py", "own_model.py"]


def test_a_graph_that_the_last_release_has_is_not_copied_again_unless_it_was_damaged(tiny, tmp_path):
    def release(limit):
        options = {"variants": "fp32", "budget": {"agreement": limit}}
        return Steps.of(tiny("classifier"), out=tmp_path / "out", **options).release().recommended

    file = release(0.9)
    inode, whole = file.stat().st_ino, file.read_bytes()
    assert (release(0.91).stat().st_ino, file.stat().st_nlink) == (inode, 1)

    file.write_bytes(b"damaged")
    assert release(0.92).read_bytes() == whole
