"""`--raw-input`: the file in the release, its gate, and what is refused before the export."""

from unittest import mock

import numpy as np
import onnx
import pytest

from onnxship.core.errors import BadInput, GateRefused
from onnxship.core.hashing import hash_file
from onnxship.core.model_files import read_json, update_json
from onnxship.data import builtin
from onnxship.publish.recheck import recheck
from onnxship.publish.review import compare_records
from onnxship.release.app_folder import copy_to_app
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.wrap import endings, resampling
from onnxship.wrap.step import faults_today
from support.checkpoints import LETTERS
from support.steps import Steps, load_predict

RAW = "onnx/model_raw.onnx"


@pytest.fixture
def steps_of(tiny, tmp_path):
    return lambda kind, **options: Steps.of(tiny(kind), raw_input=True, out=tmp_path / "out", **options)


def swap_letters(folder):
    model = onnx.load(folder / RAW)
    (table,) = (it for it in model.graph.initializer if list(it.dims) == [len(LETTERS), len("<unk>")])
    table.raw_data = onnx.numpy_helper.to_array(table)[::-1].tobytes()
    onnx.save(model, folder / RAW)


def test_a_picture_gets_its_label_from_the_file_alone(steps_of, tmp_path):
    steps = steps_of("image_classifier", copy_to=tmp_path / "app")
    release = steps.release()
    copy_to_app(release.folder, steps.settings)
    run, predict = OnnxRuntime(1).open(tmp_path / "app/model_raw.onnx"), load_predict(release.folder).Model()

    answers = [(run({"image": np.asarray(it)}), predict(it)[0]) for it in map(builtin.picture, range(12))]

    assert len({best["label"] for _, best in answers}) > 1
    for outputs, best in answers:
        assert outputs["label"].tolist() == [best["label"]]
        assert outputs["probabilities"].max() == pytest.approx(best["score"], abs=1e-5)
    record = release.manifest.raw_input
    assert record.verdict.passed and record.wraps == "onnx/model.onnx" and record.verdict.oldest_runtime
    assert record.verdict.figures[0].count == release.manifest.evidence.held_out
    for page in ("README.md", "report.html"):
        assert "From raw rows, it passed the gate" in (release.folder / page).read_text()
    without = release.manifest.model_copy(update={"raw_input": None, "files": steps.verified.files})
    assert [it.text for it in compare_records(release.manifest, without)] == [f"{RAW} would disappear."]


def test_an_int8_embedder_is_held_to_int8s_budget_and_a_rerun_repeats_nothing(steps_of):
    release = steps_of("sentence_encoder").release(int8=4)
    record = release.manifest.raw_input

    assert (record.wraps, record.verdict.variant) == ("onnx/model_quantized.onnx", "int8")
    assert (record.verdict.figures[0].name, record.verdict.figures[0].at_least) == ("cosine", 0.995)
    assert [it.name for it in record.outputs] == ["sentence_embedding"] and record.extensions
    with mock.patch("onnxship.wrap.graph.save_graph", side_effect=AssertionError):
        assert steps_of("sentence_encoder").release(int8=4).status == "unchanged"


def test_verify_finds_a_file_that_answers_otherwise(steps_of):
    folder = steps_of("transcriber").release().folder
    assert f"{RAW} alone answers them" in recheck(str(folder), None)

    swap_letters(folder)
    files = read_json(folder / "onnxship.json")["files"]
    update_json(folder / "onnxship.json", {"files": files | {RAW: hash_file(folder / RAW)}})
    with pytest.raises(GateRefused, match=f"answer_agreement of {RAW}"):
        recheck(str(folder), None)


def test_the_gate_refuses_a_crop_that_is_one_pixel_off(steps_of):
    steps, centred = steps_of("image_classifier", metadata={"test": "crop"}), resampling._centred
    assert steps.verified
    off = mock.patch.object(resampling, "_centred", lambda nodes, *it: nodes.Add(centred(nodes, *it), 1))
    with off, pytest.raises(GateRefused, match=f"refused {RAW}: rms_error of logits"):
        steps.release()


def test_the_gate_refuses_a_wrong_last_step_around_a_lossy_file(steps_of):
    steps, activated = steps_of("classifier"), endings._activated
    wrong = mock.patch.object(endings, "_activated", lambda nodes, it, _: activated(nodes, it, "sigmoid"))
    with wrong, pytest.raises(GateRefused, match=f"ending_agreement of {RAW}") as refusal:
        steps.release(int8=4)
    assert refusal.value.verdicts[0].variant == "int8"


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("tagger", {}, "wrap this model for token-classification"),
        ("listener", {}, "wrap this model for automatic-speech-recognition"),
        ("encoder", {}, "no pooling module"),
        ("classifier", {"part": "embeddings"}, "a --part"),
        ("classifier", {"target": "openvino"}, "prove its file in OpenVINO"),
    ],
)
def test_what_no_file_can_serve_is_refused_before_the_export(kind, options, words, steps_of):
    with pytest.raises(BadInput, match=f"--raw-input cannot .*{words}"):
        assert steps_of(kind, **options).checkpoint


def test_todays_gate_judges_an_earlier_releases_file_again(steps_of):
    steps = steps_of("transcriber")
    release = steps.release()
    given = release.manifest, release.folder, steps.checkpoint, steps.exported, steps.settings
    assert faults_today(*given) == []

    swap_letters(release.folder)
    assert f"answer_agreement of {RAW}" in faults_today(*given)[0]
