"""The gate's last check can fail, in the gate and in `onnxship verify`, and refuses no right file."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest

from onnxship.core.errors import GateRefused
from onnxship.core.hashing import hash_file
from onnxship.core.model_files import read_json, update_json
from onnxship.data import builtin
from onnxship.export.prediction.library import Library
from onnxship.export.prediction.raw_answers import raw_answers
from onnxship.gate.answers import Difference, RawVector, as_json, difference
from onnxship.predict.session import Session
from onnxship.publish.recheck import recheck
from onnxship.quantize.record import Candidate
from onnxship.verify.raw_input import answer_figures, differences
from onnxship.verify.record import VerifySettings
from onnxship.verify.vectors import read_vectors
from onnxship.verify.verifier import Verifier
from support.steps import Steps, write_rows

LABELS = [{"label": "a", "score": 0.9999}, {"label": "b", "score": 0.0001}]
BOX = {"label": "a", "score": 0.9, "box": {"xmin": 3, "ymin": 4, "xmax": 50, "ymax": 60}}


def swapped(mapping):
    """With the values of its last two keys exchanged."""
    *_, one, other = mapping
    return mapping | {one: mapping[other], other: mapping[one]}


def swap_labels(config):
    config["id2label"] = swapped(config["id2label"])


def keep_case(tokenizer):
    tokenizer["normalizer"]["lowercase"] = False


def drop_special_tokens(tokenizer):
    tokenizer["post_processor"] = None


DAMAGE = {
    "the label order": ("classifier", "config.json", swap_labels),
    "a tagger's label order": ("tagger", "config.json", swap_labels),
    "the tokenizer's case": ("classifier", "tokenizer.json", keep_case),
    "the special tokens": ("sentence_encoder", "tokenizer.json", drop_special_tokens),
    "the length": ("classifier", "predict.json", lambda it: it.update(max_length=40)),
    "the prompt": ("prompted_encoder", "config_sentence_transformers.json", lambda it: it.update(prompts={})),
    "the mean": ("image_classifier", "preprocessor_config.json", lambda it: it.update(image_mean=[0.45] * 3)),
    "the filter": ("image_encoder", "preprocessor_config.json", lambda it: it.update(resample=0)),
    "the rate": ("audio_classifier", "preprocessor_config.json", lambda it: it.update(sampling_rate=8000)),
    "the letters": ("transcriber", "vocab.json", lambda it: it.update(swapped(it))),
    "the phonemes": ("phoneme_transcriber", "vocab.json", lambda it: it.update(swapped(it))),
    "the decoder's prompt": ("translator", "predict.json", lambda it: it.update(prompt=[7])),
    "the predictor's name": ("classifier", "predict.json", lambda it: it.update(predictor="os.system")),
}
SHARED = {"prompted_encoder": {"variants": "fp32"}, "translator": {"max_samples": 24, "threads": 1}}


def damage(path, change):
    change(content := read_json(path))
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("what", DAMAGE)
def test_damage_beside_a_right_graph_is_refused(what, tiny, tmp_path):
    kind, name, change = DAMAGE[what]
    steps = Steps.of(tiny(kind), **SHARED.get(kind, {}))
    staged = shutil.copytree(steps.verified.folder, tmp_path / "staged")
    damage(staged / name, change)

    verifier = Verifier(steps.exported, staged, VerifySettings.of(steps.settings))
    verdict = verifier.verdict(Candidate(graph=steps.exported.graphs[-1].name, variant="fp32"))

    assert verdict.outcome == "failed" and not verdict.released and "predict.py" in verdict.reason
    assert {figure.output for figure in verdict.figures if not figure.passed} == {"predict.py"}


def test_verify_finds_wrong_answers_and_never_runs_the_releases_code(tiny, tmp_path):
    folder = Steps.of(tiny("classifier"), out=tmp_path / "out").release().folder

    def sign(name):
        files = read_json(folder / "onnxship.json")["files"]
        update_json(folder / "onnxship.json", {"files": files | {name: hash_file(folder / name)}})

    (folder / "predict.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    sign("predict.py")
    assert "From 7 raw inputs, it gives" in recheck(str(folder), None) and not (tmp_path / "ran").exists()

    damage(folder / "config.json", swap_labels)
    sign("config.json")
    with pytest.raises(GateRefused, match=r"with its fp32 files, answer_agreement of predict\.py"):
        recheck(str(folder), None)


def test_the_users_rows_are_checked_and_not_published(tiny, tmp_path):
    rows = [{"text": f"Confidential: {text}"} for text in builtin.sentences()[:7]]
    steps = Steps.of(tiny("classifier"), data=write_rows(tmp_path / "rows.jsonl", rows), variants="fp32")
    published = read_vectors((steps.verified.folder / "test_vectors.json").read_bytes()).from_raw_input

    assert sum("Confidential" in str(it.input) for it in steps.exported.raw_vectors()) == 4
    assert "Confidential" not in published.model_dump_json()
    assert {"an empty text", "a text that is too long"} < {it.what for it in published.vectors}


def test_without_the_pipeline_the_outputs_stand_in_and_the_release_says_so(tiny):
    with mock.patch.object(Library, "pipeline", mock.Mock(side_effect=ImportError("torchvision"))):
        steps = Steps.of(tiny("image_classifier"), max_samples=3, variants="fp32")
        (agreement,) = (it for it in steps.verdict("fp32").figures if it.name == "answer_agreement")
    assert agreement.passed and agreement.note == "against the processor and the model"
    assert any("last step" in it for it in steps.exported.untested)


def test_an_input_that_the_library_fails_on_is_named_and_refuses_nothing(tiny):
    def chokes_on_nothing(library, selection):
        library.texts = lambda given: Library.texts(library, given or None)
        return raw_answers(library, selection)

    with mock.patch("onnxship.export.whole_model.raw_answers", chokes_on_nothing):
        steps = Steps.of(tiny("encoder"), max_samples=3, variants="fp32")
        assert steps.verdict("fp32").released
    assert "predict.py on an empty text, which the library fails on" in steps.exported.untested


@pytest.mark.parametrize(("lead", "same"), [(1e-5, True), (1e-2, False)])
def test_only_a_tie_may_go_the_other_way(lead, same, tiny):
    """The file puts the last letter first in every frame. In the library's answer, the one before it won."""
    logits = np.full((1, 1, 12), 3, np.float32)
    logits[..., 10:] = 5, 5 + lead
    vector = RawVector(what="", input=as_json(builtin.speech(1, 16000)), library="", expected={"text": "I"})
    folder = Steps.of(tiny("transcriber")).verified.folder
    with mock.patch.object(Session, "__call__", lambda session, inputs: {"logits": logits}):
        (found,) = differences(folder, {"model": "onnx/model.onnx"}, [vector], 1, exact=True)
    assert found.same == same


def test_a_lossy_file_may_change_an_answer_but_not_most_of_its_numbers():
    vectors = [RawVector(what="", input="", library="", expected=None)] * 3
    close_call, far = Difference(same=False, error=0.1), Difference(same=True, error=0.9)

    def passes(*found, exact):
        return all(it.passed for it in answer_figures(found, vectors, 0.5, exact=exact))

    assert passes(close_call, close_call, far, exact=False) and not passes(close_call, far, far, exact=False)
    assert not passes(close_call, Difference(True, 0), Difference(True, 0), exact=True)


@pytest.mark.parametrize(
    ("expected", "actual", "same", "is_close"),
    [
        (LABELS, [LABELS[0], LABELS[1] | {"score": 0.0002}], True, False),
        (LABELS, [LABELS[0], LABELS[1] | {"label": "c"}], False, True),
        ([it | {"score": 0.5} for it in LABELS], [it | {"score": 0.5} for it in LABELS[::-1]], True, True),
        ([BOX], [BOX | {"box": BOX["box"] | {"xmin": 4}}], True, True),
        ([BOX], [BOX | {"box": BOX["box"] | {"xmin": 5}}], False, True),
        ([BOX], [], False, True),
        ({"text": "a"}, {"text": "a", "chunks": []}, True, True),
        ({"text": "a"}, {"text": "b"}, False, True),
        (np.full(20, 1e-6), np.full(20, -1e-6), True, False),
        (np.ones((4, 1)), np.ones(4), False, True),
        (np.array([-np.inf, 1, 2]), np.array([-np.inf, 1, 2.1]), True, False),
        (np.arange(500) < 250, np.arange(500) < 251, True, True),
        (np.arange(500) < 250, np.arange(500) < 300, False, True),
    ],
)
def test_answers_are_compared_by_their_words_and_their_numbers(expected, actual, same, is_close):
    found = difference(as_json(expected), as_json(actual))
    assert (found.same, (found.error or 0) < 1e-3) == (same, is_close)
