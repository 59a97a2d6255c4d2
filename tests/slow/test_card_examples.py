"""The card's examples for other libraries, run from its own text, against its example in Python."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from support.consumers import run
from support.steps import Steps, card_example, run_card_example

pytestmark = pytest.mark.slow


@pytest.fixture
def in_both(tiny, transformers_js_at, tmp_path, monkeypatch):
    """The gate's own browsers are left out, which the other browser tests cover."""

    def answers(kind):
        with monkeypatch.context() as patch:
            patch.setenv("ONNXSHIP_CHROMIUM", str(tmp_path / "absent"))
            steps = Steps.of(tiny(kind), target="web", variants="fp32", max_samples=4, out=tmp_path / "out")
            folder = steps.release().folder
        Image.new("RGB", (48, 48), "teal").save(photo := tmp_path / "photo.jpg")
        logged = transformers_js_at(4).run_card(folder, card_example(folder, "await"), photo)
        return logged, run_card_example(folder)

    return answers


@pytest.mark.parametrize("kind", ["reranker", "prompted_encoder"])
def test_transformers_js_scores_the_pair_and_adds_the_prompt(kind, in_both):
    logged, python = in_both(kind)
    np.testing.assert_allclose(logged, python["outputs"].popitem()[1], atol=1e-4)


def test_transformers_js_classifies(in_both):
    (logged,), python = in_both("classifier")
    assert logged["label"] == python["answer"][0]["label"]


def test_transformers_js_tags(in_both):
    logged, python = in_both("tagger")
    tags = [python["model"].labels[tag] for tag in python["outputs"]["logits"][0].argmax(-1)]
    assert logged and all(it["entity"] == tags[it["index"]] for it in logged)


def test_transformers_js_transcribes_with_a_tokenizer_that_transformers_does_not_save(in_both):
    logged, python = in_both("transcriber")
    text = python["model"](np.sin(np.arange(32000) / 10))["text"]
    assert re.sub("</?s>", "", logged["text"]).split() == text.split() and len(text) > 3


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        ("answerer", "answer"),
        ("audio_classifier", "label"),
        ("clip", "label"),
        ("entailer", "labels"),
        ("translator", "generated_text"),
        ("upscaler", "width"),
    ],
)
def test_transformers_js_answers_the_other_kinds_of_input(kind, field, in_both):
    logged, _ = in_both(kind)
    assert (logged[0] if isinstance(logged, list) else logged)[field]


@pytest.mark.parametrize(("kind", "field"), [("mask_filler", "token_str"), ("image_classifier", "label")])
def test_transformers_js_takes_a_mask_and_a_picture(kind, field, in_both):
    logged, _ = in_both(kind)
    assert logged[0][field] and logged[0]["score"] > logged[1]["score"]


def test_transformers_js_generates(in_both):
    (logged,), _ = in_both("windowed_writer")
    prompt, text = "the train from lisbon was", logged["generated_text"].lower()
    assert text.startswith(prompt) and len(text) > len(prompt)


def test_a_cross_encoder_scores_the_pair(copy_of, optimum, tmp_path):
    modules = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    ((source := copy_of("reranker")) / "modules.json").write_text(json.dumps(modules))
    folder = Steps.of(source, variants="fp32", max_samples=4, out=tmp_path / "out").release().folder

    printed = run(optimum / "python", "-c", card_example(folder, "CrossEncoder("), cwd=folder)

    logit = run_card_example(folder)["outputs"]["logits"].item()
    assert float(printed.splitlines()[-1].strip("[]")) == pytest.approx(1 / (1 + np.exp(-logit)), abs=1e-4)
