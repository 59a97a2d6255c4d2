"""The files of `--raw-input`: of tiny models, and of real ones in programs that preprocess nothing."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image
from uv import find_uv_bin

import onnxship
from onnxship.publish.recheck import recheck
from onnxship.verify.oldest import SKIP_VARIABLE
from onnxship.wrap.text import OTHER_SCRIPTS
from support import model_types
from support.consumers import SCRIPTS, run
from support.steps import Steps

pytestmark = pytest.mark.slow
DATA = Path(os.environ.get("EVALUATION_DATA", ""))
needs_data = pytest.mark.skipif(not DATA.name, reason="EVALUATION_DATA is not set")
CONSTRAINTS = Path(__file__).parents[2] / "constraints.txt"
TINY = "multi_label reranker instructed_encoder image_encoder detector voice_encoder phoneme_transcriber"


def rows_of(name, count):
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()[-count:]]


def raw_file(model, data, folder):
    options = {"data": DATA / data, "max_samples": 20, "variants": "fp32", "out": folder / "out"}
    release = Steps.of(model, raw_input=True, **options).release()
    assert release.manifest.raw_input.verdict.passed
    return release.folder / release.manifest.raw_input.verdict.file


def answers(*command, **options):
    return [json.loads(line) for line in run(*command, **options).splitlines()]


@pytest.fixture(scope="module")
def in_node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    run("npm", "install", "--ignore-scripts", "--no-audit", "--prefix", folder, "onnxruntime-node")
    modules = {"NODE_PATH": str(folder / "node_modules")}
    return lambda *arguments: answers("node", SCRIPTS / "raw_input.cjs", *arguments, env=os.environ | modules)


@pytest.fixture(scope="module")
def in_bare_python(tmp_path_factory):
    python = (folder := tmp_path_factory.mktemp("python")) / "bin/python"
    run(find_uv_bin(), "venv", "--python", sys.executable, folder)
    run(
        find_uv_bin(),
        "pip",
        "install",
        "-p",
        python,
        "-c",
        CONSTRAINTS,
        "onnxruntime",
        "onnxruntime-extensions",
    )
    return lambda *arguments: answers(python, "-I", SCRIPTS / "raw_text.py", *arguments)


@pytest.mark.parametrize("kind", [*TINY.split(), "rt_detr", "audio-spectrogram-transformer"])
def test_each_kind_of_answer_passes_from_raw_rows(kind, tiny, tmp_path):
    if kind not in TINY:
        model_types.build(kind, tmp_path / kind)
    source = tiny(kind) if kind in TINY else tmp_path / kind

    release = Steps.of(source, raw_input=True, variants="fp32", max_samples=8, out=tmp_path / "out").release()

    assert release.manifest.raw_input.verdict.passed and "alone" in recheck(str(release.folder), None)


@pytest.mark.parametrize("kind", ["classifier", "image_encoder", "transcriber"])
def test_an_int8_file_at_opset_14_runs_on_the_oldest_runtime(kind, tiny, tmp_path, monkeypatch):
    monkeypatch.delenv(SKIP_VARIABLE)
    options = {"variants": "int8", "opset": 14, "oldest_runtime": "1.17", "search_seconds": 10}

    release = Steps.of(tiny(kind), raw_input=True, out=tmp_path / "out", **options).release()

    verdict, (_, wrapped) = release.manifest.raw_input.verdict, release.manifest.verdicts
    assert verdict.variant == "int8" and verdict.outcome == wrapped.outcome
    assert verdict.oldest_runtime == wrapped.oldest_runtime and verdict.oldest_runtime.release == "1.17"


def test_the_flow_makes_it_and_states_its_oldest_runtime(tiny, server, tmp_path, monkeypatch):
    monkeypatch.delenv(SKIP_VARIABLE)
    options = {"raw_input": True, "variants": "fp32", "max_samples": 8, "out": tmp_path / "out"}
    options["paths"] = {"onnx/model_raw.onnx": "app.onnx"}

    oldest = onnxship.ship(tiny("classifier"), **options).manifest.raw_input.verdict.oldest_runtime

    assert (oldest.release, oldest.outcome) == ("1.17", "passed")
    assert (tmp_path / "out/app.onnx").read_bytes() == (tmp_path / "out/onnx/model_raw.onnx").read_bytes()
    assert onnxship.ship(tiny("classifier"), **options).status == "unchanged"


@needs_data
def test_node_classifies_photos_with_resnet(in_node, tmp_path):
    name, rows = "microsoft/resnet-50", rows_of("images/imagenet.jsonl", 10)
    photos = [Image.open(DATA / "images" / row["image"]).convert("RGB") for row in rows]
    files = [tmp_path / f"{number}.{photo.width}.rgb" for number, photo in enumerate(photos)]
    for photo, file in zip(photos, files, strict=True):
        file.write_bytes(photo.tobytes())

    found = in_node(raw_file(name, "images/imagenet.jsonl", tmp_path), *files)

    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    expected = transformers.pipeline("image-classification", name, image_processor=processor)(photos, top_k=1)
    assert found == [pytest.approx(best, abs=1e-4) for (best,) in expected]


@needs_data
def test_node_transcribes_with_wav2vec2(in_node, tmp_path):
    name, rows = "facebook/wav2vec2-base-960h", rows_of("speech/librispeech.jsonl", 4)
    clips = [soundfile.read(DATA / "speech" / row["audio"], dtype="float32")[0] for row in rows]
    for number, clip in enumerate(clips):
        clip.tofile(tmp_path / f"{number}.f32")

    found = in_node(raw_file(name, "speech/librispeech.jsonl", tmp_path), *sorted(tmp_path.glob("*.f32")))

    expected = map(transformers.pipeline("automatic-speech-recognition", name), clips)
    assert [it["text"].split() for it in found] == [it["text"].split() for it in expected]
    assert all(it["text"] for it in found)


@needs_data
def test_bare_python_classifies_texts_with_distilbert(in_bare_python, tmp_path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = [OTHER_SCRIPTS, *(row["text"] for row in rows_of("sst2/dev.jsonl", 20))]

    found = in_bare_python(raw_file(name, "sst2/dev.jsonl", tmp_path), *texts)

    best = [{"label": it["label"][0], "score": max(it["probabilities"])} for it in found]
    expected = transformers.pipeline("text-classification", name)(texts)
    assert best == [pytest.approx(it, abs=1e-4) for it in expected]


@needs_data
def test_bare_python_embeds_texts_with_minilm(in_bare_python, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = [OTHER_SCRIPTS, *(row["text"] for row in rows_of("stsb/test.jsonl", 20))]

    found = in_bare_python(raw_file(name, "stsb/test.jsonl", tmp_path), *texts)

    for answer, tokens in zip(found, transformers.pipeline("feature-extraction", name)(texts), strict=True):
        expected = torch.nn.functional.normalize(torch.tensor(tokens).mean(dim=1))
        np.testing.assert_allclose(answer["sentence_embedding"], expected, atol=1e-5)
