import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxship.core.errors import BadInput, GateRefused
from onnxship.core.graph_files import save_graph
from onnxship.release.app_folder import copy_to_app
from onnxship.runtimes.fit import misfit
from onnxship.runtimes.onnx_runtime import OnnxRuntime, Session
from onnxship.runtimes.targets.android import Android
from onnxship.runtimes.targets.web import Web
from onnxship.verify.vectors import check_vectors, read_vectors
from support import checkpoints
from support.graphs import graph
from support.steps import Steps, contents

RELU = "(float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }"


@pytest.fixture
def android(tiny, tmp_path):
    usual = {"target": "android", "max_length": 24, "name": "tags", "out": tmp_path / "out"}
    return lambda **options: Steps.of(tiny("tagger"), **usual | options)


def test_an_android_release_is_static_and_carries_vectors_for_the_app(android):
    release = android().release()

    (record,) = release.manifest.graphs
    assert {(tensor.dtype, *tensor.shape) for tensor in record.inputs} == {("int64", 1, 24)}
    for path in release.folder.glob("onnx/*"):
        model = onnx.load(path)
        assert model.ir_version <= 9 and {node.domain for node in model.graph.node} == {""}
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        assert json.loads(metadata["labels"]) == ["O", "B-LOC", "I-LOC"] and metadata["max_length"] == "24"
    assert (release.folder / "vocab.txt").read_text().splitlines() == checkpoints.VOCABULARY

    vectors = read_vectors((release.folder / "test_vectors.json").read_bytes()).vectors
    for vector in vectors:
        tokens = checkpoints.tokenizer()(
            vector.raw["text"], padding="max_length", truncation=True, max_length=24
        )
        assert vector.inputs["input_ids"].values == tokens.input_ids
    assert vectors[-1].inputs["input_ids"].values[-1] == checkpoints.VOCABULARY.index("[SEP]")
    assert "a phone" in release.manifest.untested[-1]


def test_the_vectors_tell_a_changed_file(android):
    folder = android().release().folder
    assert check_vectors(folder, OnnxRuntime(1)) == []
    model = onnx.load(folder / "onnx/tags.onnx")
    bias = next(tensor for tensor in model.graph.initializer if tensor.dims == [3])
    bias.raw_data = (np.frombuffer(bias.raw_data, np.float32) + 0.1).tobytes()
    onnx.save(model, folder / "onnx/tags.onnx")
    (problem,) = check_vectors(folder, OnnxRuntime(1))
    assert problem.startswith("onnx/tags.onnx is 0.1 from PyTorch in logits")


def test_clips_are_brought_to_one_length(tiny):
    steps = Steps.of(tiny("audio_classifier"), target="android", max_length=9000, variants="fp32")
    assert steps.verdict("fp32").released
    assert [tensor.shape for tensor in steps.optimized.graphs["model"].inputs] == [[1, 9000]] * 2


def test_a_size_limit_leaves_fp32_out_and_fails_a_run_that_has_nothing_left(android):
    loose = {"agreement": 0.9}
    fp32, int8 = android(budget=loose).verified.verdicts
    between = (fp32.size_bytes + int8.size_bytes) / 2e6
    release = android(budget=loose, max_size=between).release(fp32=1, int8=2)
    assert (
        [path.name for path in release.folder.glob("onnx/*")]
        == [release.recommended.name]
        == ["tags_quantized.onnx"]
    )
    for options in ({"max_size": 0.001}, {"max_size": between, "variants": "fp32,int8"}):
        with pytest.raises(GateRefused, match=r"tags\.onnx: it has .* MB, and --max-size is"):
            android(budget=loose, **options).verified  # noqa: B018


@pytest.mark.parametrize(
    ("text", "opset", "cause", "newer"),
    [
        (RELU, 21, "IR version 10, and ONNX Runtime 1.17 stops at 9", "1.18"),
        ("(int8[1] x) => (int8[1] y) { y = Add(x, x) }", 18, "Add on int8", "1.21"),
        (
            "(float[1] x) => (float[1] y) { y = com.microsoft.MultiHeadAttention(x) }",
            18,
            "MultiHeadAttention",
            "1.20",
        ),
        (
            """(float[1, 1, 4, 4] x) => (float[1] y) {
                y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , , x)
            }""",
            18,
            "MultiHeadAttention",
            "1.23",
        ),
        ("(float[1] x) => (float[1] y) { y = com.microsoft.nchwc.Conv(x) }", 18, "nchwc.Conv", None),
        (RELU.replace("1,", "N,"), 18, "only fixed ones", None),
    ],
)
def test_the_saved_file_is_held_to_the_oldest_runtime(text, opset, cause, newer, tmp_path):
    model = graph(text)
    model.opset_imports[""] = opset
    save_graph(model, path := tmp_path / "model.onnx")
    assert cause in misfit(path, Android())
    assert (misfit(path, Android(oldest_runtime=newer or "1.30")) is None) == bool(newer)
    assert not newer or misfit(path, Android(oldest_runtime=f"1.{int(newer[2:]) - 1}"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"opset": 21}, "1.17 stops at opset 20"),
        ({"oldest_runtime": 1.2}, "put it in quotes"),
        ({"max_length": 65}, "beyond the model's 64 positions"),
        ({"provider": "Photonic"}, "Photonic is not installed"),
        ({"copy_to": __file__}, "no folder that can be written"),
        ({"include": "absent.txt"}, "no file"),
    ],
)
def test_bad_options(options, cause, android):
    with pytest.raises(BadInput, match=cause):
        android(**options).checkpoint  # noqa: B018


def test_a_provider_that_takes_no_node_is_no_silent_cpu(tmp_path):
    save_graph(graph(RELU), tmp_path / "model.onnx")
    with pytest.raises(BadInput, match="would run on the CPU alone"):
        Session(tmp_path / "model.onnx", 1, "Azure")


def test_the_apps_files_change_together_or_not_at_all(android, tmp_path, monkeypatch):
    (assets := tmp_path / "assets").mkdir()
    for name in ("config.json", "tags.onnx", "tags_vocab.txt"):
        (assets / name).write_text("old")
    steps, before, replace = android(copy_to=assets), contents(assets), Path.replace
    release = steps.release()

    def failing_last(source, target):
        if source.parent != assets and source.name.endswith("tags.onnx"):
            raise OSError(28, "No space left on device")
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(Exception, match="disk filled up"):
        patch.setattr(Path, "replace", failing_last)
        copy_to_app(release.folder, steps.settings)
    assert contents(assets) == before

    copy_to_app(release.folder, steps.settings)
    after = contents(assets)
    assert after["config.json"] == b"old" and after["tags.onnx"] == release.recommended.read_bytes()
    assert after["tags_vocab.txt"].startswith(b"[PAD]") and b"id2label" in after["tags_config.json"]
    assert all(name.startswith("tags") for name in after.keys() - {"config.json"})


def test_the_web_gets_the_processor_config_where_its_library_looks(tmp_path):
    (tmp_path / "processor_config.json").write_text('{"feature_extractor": {"sampling_rate": 8000}}')
    Web().add_companions(tmp_path)
    assert json.loads((tmp_path / "preprocessor_config.json").read_text())["sampling_rate"] == 8000


def test_added_tokens_are_in_the_apps_word_list(tmp_path):
    (tokenizer := checkpoints.tokenizer()).add_tokens(["新词"])
    tokenizer.save_pretrained(tmp_path)
    Android().add_companions(tmp_path)
    assert (tmp_path / "vocab.txt").read_text().splitlines() == [*checkpoints.VOCABULARY, "新词"]


def test_an_included_file_cannot_replace_a_verified_one(android, tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(BadInput, match="would replace the checkpoint's"):
        android(include=tmp_path / "tokenizer.json").checkpoint  # noqa: B018


def test_the_vocabulary_of_the_users_own_tokenizer_is_the_one_that_ships(android, tmp_path):
    (tmp_path / "own.py").write_text(
        "def encode(row):\n    return {'input_ids': [2, 5 + len(row['text']) % 9, 3]}\n"
    )
    (tmp_path / "vocab.txt").write_text("our\nown\n")
    exported = android(preprocess=f"{tmp_path}/own.py:encode", include=tmp_path / "vocab.txt").exported
    assert (exported.companions_in(exported.folder) / "vocab.txt").read_text() == "our\nown\n"
