"""Web releases of tiny models in a real Chromium, from raw input to answer, in both transformers.js."""

import socket
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import torch
import transformers

from onnxship.data import builtin
from onnxship.runtimes.browser.page import find_chromium, open_page
from support import checkpoints
from support.nights import onnxship
from support.steps import Steps

pytestmark = pytest.mark.slow
TEXTS = [*builtin.sentences()[:2], " ".join(builtin.sentences()[2:5])]
"""The last has over 32 tokens, from where WebGPU takes other kernels."""


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """Two layers deep, and wide enough for its table to be quantized. Its tokenizer names another length."""
    source = tmp_path_factory.mktemp("embedder")
    checkpoints.sentence_encoder(source)
    config = checkpoints.bert_config(num_hidden_layers=2)
    checkpoints.lively(transformers.BertModel(config, add_pooling_layer=False), 0.1).save_pretrained(source)
    checkpoints.edit_json(source / "tokenizer_config.json", model_max_length=64)
    options = {"target": "web", "variants": "fp32,int8,q4,q4f16", "max_samples": 16}
    return source, Steps.of(source, out=tmp_path_factory.mktemp("out"), **options)


@pytest.fixture(scope="module")
def release(embedder):
    return embedder[1].release(int8=5)


def mean_pooled(source):
    inputs = checkpoints.tokenizer()(TEXTS, padding=True, truncation=True, max_length=48, return_tensors="pt")
    tokens = transformers.AutoModel.from_pretrained(source)(**inputs).last_hidden_state
    return (
        torch.nn.functional.normalize((tokens * inputs.attention_mask[..., None]).sum(dim=1)).detach().numpy()
    )


@pytest.mark.parametrize(
    ("version", "device", "dtype", "cosine"),
    [
        (3, "webgpu", "q8", 0.995),
        (4, "webgpu", "q8", 0.995),
        (3, "webgpu", "q4", 0.97),
        (4, "webgpu", "q4", 0.97),
        (3, "wasm", "fp32", 0.99999),
        (4, "wasm", None, 0.995),
    ],
)
def test_transformers_js_gives_pytorchs_vectors(
    version, device, dtype, cosine, embedder, release, transformers_js_at
):
    pooling = {"pooling": "mean", "normalize": True}
    vectors = transformers_js_at(version)(
        "feature-extraction", release.folder, dtype, TEXTS, device=device, **pooling
    )
    assert (np.array(vectors) * mean_pooled(embedder[0])).sum(axis=1).min() > cosine


@pytest.mark.parametrize("version", [3, 4])
def test_transformers_js_cuts_a_text_where_the_release_does(version, release, transformers_js_at):
    (tokens,) = transformers_js_at(version)(
        "feature-extraction", release.folder, "fp32", ["the " * 99], device="wasm"
    )
    assert len(tokens) == release.manifest.max_length == 48


def test_every_file_has_a_verdict_in_every_runtime(release):
    manifest = release.manifest
    assert [runtime.missing for runtime in manifest.runtimes] == [None] * 6
    for verdict in manifest.verdicts:
        for runtime in manifest.runtimes:
            can_run = runtime.has_fp16 or verdict.variant != "q4f16"
            expected = verdict.outcome if can_run else "not run"
            assert verdict.released and verdict.runtimes[runtime.runner].outcome == expected, verdict


def test_the_gate_ran_transformers_js_itself_with_every_file(release):
    found = release.manifest.consumers
    print(*found, sep="\n")
    assert len(found) == 2 * len(release.manifest.verdicts) and found[0].outcome == "passed"
    assert all(it.is_usable for it in found)


def test_verify_runs_a_release_on_webgpu(release):
    printed = onnxship("verify", release.folder, "--runner", "webgpu-3").stdout
    assert "reproduced the test vectors in WebGPU (transformers.js 3)." in printed


def test_a_renamed_decoder_answers_a_chat(tiny, transformers_js_at, tmp_path):
    source, options = tiny("windowed_writer"), {"max_new_tokens": 6, "do_sample": False}
    release = Steps.of(
        source, target="web", variants="fp32", name="writer", max_samples=4, out=tmp_path / "out"
    ).release()
    chat = [{"role": "user", "content": TEXTS[0]}]
    model, tokenizer = transformers.AutoModelForCausalLM.from_pretrained(source), checkpoints.tokenizer()
    prompt = torch.tensor([tokenizer(TEXTS[0], add_special_tokens=False).input_ids])
    expected = tokenizer.decode(
        model.generate(prompt, **options)[0, prompt.shape[1] :], skip_special_tokens=True
    )

    for version in (3, 4):
        loading = {"model_file_name": "writer"}
        answer = transformers_js_at(version)(
            "text-generation", release.folder, None, chat, device="webgpu", loading=loading, **options
        )
        assert answer[0]["generated_text"][-1]["content"].strip() == expected


def test_the_page_is_served_on_loopback_under_a_secret_path():
    with open_page(find_chromium(), {"model.onnx": b"weights"}) as page:
        address = urlsplit(page.url)
        listening = [it.laddr for it in psutil.Process().net_connections() if it.status == psutil.CONN_LISTEN]
        assert ("127.0.0.1", address.port) in listening
        assert page.evaluate("fetch('model.onnx').then((answer) => answer.text())") == "weights"
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(f"http://{address.netloc}/model.onnx")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", address.port))
