"""Every task's predict.py, in an environment that has only what its release lists."""

import json
import pickle
import sys
from functools import cache
from pathlib import Path

import pytest
from uv import find_uv_bin

from onnxship.data import builtin
from onnxship.gate.answers import as_json, difference
from onnxship.pipelines.registry import TASKS
from onnxship.verify.vectors import read_vectors
from support import checkpoints, model_types
from support.consumers import SCRIPTS, run
from support.steps import Steps

pytestmark = pytest.mark.slow
CONSTRAINTS = Path(__file__).parents[2] / "constraints.txt"
KINDS = {
    "text-classification": "classifier reranker",
    "zero-shot-classification": "entailer",
    "token-classification": "tagger layoutlmv3",
    "question-answering": "answerer",
    "fill-mask": "mask_filler",
    "multiple-choice": "chooser",
    "feature-extraction": "instructed_encoder speech_encoder",
    "text-generation": "windowed_writer",
    "text2text-generation": "translator",
    "text-to-speech": "vits",
    "image-classification": "image_classifier",
    "image-feature-extraction": "image_encoder",
    "object-detection": "detector",
    "zero-shot-object-detection": "owlv2",
    "zero-shot-image-classification": "clip siglip",
    "image-segmentation": "segmenter detector_of_masks",
    "depth-estimation": "depth_estimator",
    "image-to-image": "upscaler",
    "mask-generation": "sam",
    "keypoint-detection": "vitpose",
    "image-to-text": "reader",
    "image-text-to-text": "describer llava",
    "audio-classification": "audio_classifier",
    "audio-frame-classification": "diarizer",
    "audio-xvector": "voice_encoder",
    "automatic-speech-recognition": "transcriber timekeeper speech_translator",
    "time-series-forecasting": "patchtst",
}
UNIGRAMS = (
    "\\data\\\nngram 1=4\nngram 2=1\n\n\\1-grams:\n-9\t<unk>\t0\n0\t<s>\t0\n-1\t</s>\t0\n-0.1\tTHE\t0\n"
)
UNIGRAMS += "\n\\2-grams:\n-0.1\tTHE THE\n\n\\end\\\n"
WITH_N_GRAMS = """\
import json, sys, pyctcdecode
sys.path.insert(0, sys.argv[1])
from predict import Model
model, clip = Model(), sys.argv[2]
decoder = pyctcdecode.BeamSearchDecoderCTC.load_from_dir(sys.argv[3])
expected = decoder.decode(model.outputs(clip)["logits"][0])
print(json.dumps([expected, model(clip), model(clip, language_model=False)]))"""


@pytest.fixture(scope="module")
def python_with(tmp_path_factory):
    @cache
    def python(requirements, *options):
        folder = tmp_path_factory.mktemp("environment")
        run(find_uv_bin(), "venv", "--python", sys.executable, folder)
        run(
            find_uv_bin(),
            "pip",
            "install",
            "--python",
            folder / "bin/python",
            *options,
            *requirements.split(),
        )
        return folder / "bin/python"

    return python


def test_every_task_is_tried():
    assert set(KINDS) == {task.name for task in TASKS}


@pytest.mark.parametrize(("task", "kind"), [(task, kind) for task in KINDS for kind in KINDS[task].split()])
def test_a_release_gives_its_librarys_answers_without_torch(task, kind, python_with, tmp_path):
    if hasattr(checkpoints, kind):
        getattr(checkpoints, kind)(tmp_path / kind)
    else:
        model_types.build(kind, tmp_path / kind)
    release = Steps.of(
        tmp_path / kind, variants="fp32", max_samples=2, threads=1, out=tmp_path / "out"
    ).release()
    python = python_with((release.folder / "requirements.txt").read_text(), "--constraint", CONSTRAINTS)

    run(python, "-I", SCRIPTS / "answer.py", tmp_path / "answers", release.folder)

    vectors = read_vectors((release.folder / "test_vectors.json").read_bytes()).from_raw_input.vectors
    assert release.manifest.task == task and vectors
    assert "predict.py" not in str(release.manifest.notes)
    for vector, answer in zip(vectors, pickle.loads((tmp_path / "answers").read_bytes()), strict=True):
        found = difference(vector.expected, as_json(answer))
        assert found.same and (found.error or 0) < 1e-3, vector.what


def test_a_checkpoints_n_gram_model_decodes(copy_of, python_with, tmp_path):
    folder, letters = copy_of("transcriber"), ["", "<s>", "</s>", "⁇", " ", *checkpoints.LETTERS[5:]]
    (folder / "alphabet.json").write_text(json.dumps({"labels": letters, "is_bpe": False}))
    (own := folder / "language_model").mkdir()
    (own / "2gram.arpa").write_text(UNIGRAMS)
    (own / "unigrams.txt").write_text("THE\n")
    (own / "attrs.json").write_text(
        '{"alpha": 0.5, "beta": 1.5, "unk_score_offset": -10.0, "score_boundary": true}'
    )
    release = Steps.of(folder, variants="fp32", max_samples=2, out=tmp_path / "out").release().folder
    python = python_with((release / "requirements.txt").read_text())

    printed = run(python, "-I", "-c", WITH_N_GRAMS, release, builtin.clips()[0], folder)

    expected, answer, greedy = json.loads(printed.splitlines()[-1])
    assert answer["text"] == expected != greedy["text"] and answer["chunks"][0]["timestamp"][1] > 0
