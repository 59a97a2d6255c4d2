"""Web releases of real models: gated in Chromium, and then used there as the model card says."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers

from onnxship.data import builtin
from support.steps import Steps

DATA = os.environ.get("EVALUATION_DATA")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not DATA, reason="EVALUATION_DATA is not set")]
TEXTS = builtin.sentences()[:2]
COMMITS = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "714eb0fa89d2f80546fda750413ed43d93601a13",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
}


def in_pytorch(task, model):
    return transformers.pipeline(task, model, revision=COMMITS[model], dtype="float32")


@pytest.fixture
def ship(tmp_path):
    def release(model, data, **options):
        options |= {"revision": COMMITS[model], "data": Path(DATA, data), "out": tmp_path / "out"}
        steps = Steps.of(model, target="web", **options)
        release = steps.release(int8=5)
        for verdict in release.manifest.verdicts:
            print(
                verdict.file,
                verdict.recipe and verdict.recipe.name,
                verdict.reason,
                *verdict.runtimes.items(),
                sep="\n  ",
            )
        card = (release.folder / "README.md").read_text().replace("\\", "")
        for verdict in (verdict for verdict in release.manifest.verdicts if verdict.released):
            for runtime in release.manifest.runtimes:
                told = {
                    "failed": f"Do not use {verdict.file} in {runtime.name}",
                    "not run": f"{verdict.file} was not run in",
                }
                assert told.get(verdict.runtimes[runtime.runner].outcome, "") in card
        return release.folder

    return release


@pytest.fixture
def answers(transformers_js_at):
    """From each version on each device, with the file that the release makes the default there."""

    def run(task, folder, given, devices=("wasm", "webgpu"), **options):
        for version in (3, 4):
            for device in devices:
                yield transformers_js_at(version)(task, folder, None, given, device=device, **options)

    return run


def test_distilbert(ship, answers, transformers_js_at):
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    folder = ship(model, "sst2/dev.jsonl", max_samples=100, max_length=128, variants="fp32,int8")
    (expected,) = in_pytorch("text-classification", model)(TEXTS[0])
    for answer in answers("text-classification", folder, TEXTS[:1]):
        assert answer == [expected | {"score": pytest.approx(expected["score"], abs=0.05)}]
    exact = transformers_js_at(4)("text-classification", folder, "fp32", TEXTS[:1], device="wasm")
    assert exact == [expected | {"score": pytest.approx(expected["score"], abs=1e-4)}]


def test_minilm(ship, answers, transformers_js_at):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    folder = ship(model, "stsb/test.jsonl", max_samples=60, variants="fp32,int8")
    tokens = in_pytorch("feature-extraction", model)(TEXTS, return_tensors=True)
    expected = torch.nn.functional.normalize(torch.cat([row.mean(dim=1) for row in tokens])).numpy()
    for vectors in answers("feature-extraction", folder, TEXTS, pooling="mean", normalize=True):
        assert (np.array(vectors) * expected).sum(axis=1).min() > 0.99
    exact = transformers_js_at(4)(
        "feature-extraction", folder, "fp32", TEXTS, device="wasm", pooling="mean", normalize=True
    )
    np.testing.assert_allclose(exact, expected, atol=1e-4)


# Without a GPU, one more answer of these on WebGPU takes minutes. The release has had its spot check there.


def test_resnet(ship, answers):
    model = "microsoft/resnet-50"
    folder = ship(model, "images/imagenet.jsonl", max_samples=32)
    picture = min(Path(DATA, "images").rglob("*.jp*g"))
    expected = in_pytorch("image-classification", model)(str(picture))[0]["label"]
    for answer in answers("image-classification", folder, picture, devices=["wasm"]):
        assert answer[0]["label"] == expected


def test_whisper(ship, answers, transformers_js_at):
    model, task = "openai/whisper-tiny", "automatic-speech-recognition"
    folder = ship(model, "speech/librispeech.jsonl", max_samples=8)
    recognise = in_pytorch(task, model)

    def heard(clip):
        sound, rate = soundfile.read(clip, dtype="float32")
        greedy = {"language": "en", "num_beams": 1}
        return sound.tolist(), recognise({"raw": sound, "sampling_rate": rate}, generate_kwargs=greedy)

    sound, expected = heard(builtin.clips()[0])
    for version in (3, 4):
        assert (
            transformers_js_at(version)(task, folder, "fp32", sound, device="wasm", language="en") == expected
        )
    # PyTorch itself mishears the built-in clip, and a lossy file may mishear it differently.
    first_row = json.loads(Path(DATA, "speech/librispeech.jsonl").read_text().splitlines()[0])
    sound, expected = heard(Path(DATA, "speech", first_row["audio"]))
    for answer in answers(task, folder, sound, devices=["wasm"], language="en"):
        assert answer == expected


def test_smollm(ship, answers, transformers_js_at):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    folder = ship(model, "text/wikitext2.jsonl", max_samples=16, max_length=64)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    for answer in answers(
        "text-generation", folder, chat, devices=["wasm"], max_new_tokens=10, do_sample=False
    ):
        assert "Paris" in answer[0]["generated_text"][-1]["content"]
    greedy = {"max_new_tokens": 10, "do_sample": False}
    expected = in_pytorch("text-generation", model)(chat, **greedy)
    assert transformers_js_at(4)("text-generation", folder, "fp32", chat, device="wasm", **greedy) == expected
