"""Releases in the hands of the runtimes that they are for, and the examples as their READMEs run them."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from onnxship.core.manifest import Manifest
from onnxship.data import builtin
from onnxship.pipelines.readers.text import ODD_TEXT
from onnxship.runtimes.targets import web
from onnxship.verify.vectors import read_vectors
from support.consumers import fastembed, run
from support.nights import onnxship
from support.steps import Steps, card_example, run_card_example

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = builtin.sentences()[:6]


def manifest_of(printed):
    return Manifest.model_validate(json.loads(printed)["manifest"])


def test_job_c_the_table_of_a_language_model(server, on_path, tmp_path):
    printed = run(
        EXAMPLES / "embedding_table/export.sh", "HuggingFaceTB/SmolLM2-135M-Instruct", "--json", cwd=tmp_path
    )

    manifest = manifest_of(printed)
    fp32, int8 = manifest.verdicts
    print(int8.figures[:5], int8.size_bytes / fp32.size_bytes)
    assert [figure.value for figure in fp32.figures[:3]] == [0, 0, 0] and int8.passed
    assert (int8.figures[0].name, int8.figures[0].count) == ("table_rms_error", 49152)
    assert int8.figures[0].value <= 0.013 and int8.size_bytes <= 0.27 * fp32.size_bytes
    assert manifest.metadata.items() >= {"role": "prompt-encoder", "hidden_size": "576"}.items()
    assert manifest.files["embedding.int8.onnx"] == manifest.files[int8.file]


def test_job_d_a_tagger_in_an_android_app(server, on_path, old_runtime, tmp_path):
    run(sys.executable, EXAMPLES / "android_tagger/train.py", tmp_path)
    run(EXAMPLES / "android_tagger/export.sh", "./tagger", "dev.jsonl", "assets", cwd=tmp_path)

    release = tmp_path / "releases/tagger"
    assert old_runtime(release) == ["onnx/tagger.onnx", "onnx/tagger_quantized.onnx"]
    assets = {path.name for path in (tmp_path / "assets").iterdir()}
    assert assets == {"model.onnx", "chars.txt", "config.json"}
    shared = read_vectors((release / "test_vectors.json").read_bytes()).vectors[-1]
    assert shared.raw["text"] in (tmp_path / "dev.jsonl").read_text() and shared.inputs[
        "input_ids"
    ].shape == [1, 32]
    int8 = Manifest.model_validate_json((release / "onnxship.json").read_text()).verdicts[1]
    assert int8.passed and next(it.value for it in int8.figures if it.name == "entity_f1") > 0.9


def test_job_e_a_custom_network(server, on_path, tmp_path):
    example = EXAMPLES / "custom_network"
    run(sys.executable, example / "train.py", tmp_path)
    options = ["--data", "validation.pt", "--factory", f"{example}/factory.py:build", "--json"]
    manifest = manifest_of(run("onnxship", "run", "dispatcher.pt", *options, cwd=tmp_path))
    assert [graph.pytorch.runs > 0 for graph in manifest.graphs] == [True, True]
    assert all(verdict.timing for verdict in manifest.verdicts)


def test_an_old_runtime_reproduces_a_real_models_vectors(old_runtime, tmp_path):
    options = {"target": "android", "max_length": 48, "variants": "fp32,int8,q4", "out": tmp_path / "out"}
    release = Steps.of(MINILM, **options).release()
    assert len(old_runtime(release.folder)) == 3


def test_sentence_transformers_gives_its_own_vectors_from_a_renamed_file(optimum, tmp_path):
    release = Steps.of(MINILM, name="mini", out=tmp_path / "out").release(int8=5)
    texts = [*TEXTS, " ".join(builtin.sentences())]
    original = f"SentenceTransformer({MINILM!r})"
    script = card_example(release.folder, "SentenceTransformer(") + (
        f"print((model.encode({texts!r}) * {original}.encode({texts!r})).sum(axis=1).tolist())"
    )
    cosines = json.loads(run(optimum / "python", "-c", script, cwd=release.folder).splitlines()[-1])
    assert release.recommended.name == "mini_quantized.onnx" and 0.99 < min(cosines) < 0.99999


def test_three_libraries_load_one_release_and_give_the_checkpoints_vectors(optimum, tmp_path):
    """The right vectors are those of sentence-transformers, in PyTorch. The last text is cut."""
    release = Steps.of(MINILM, variants="fp32", max_samples=4, out=tmp_path / "out").release()
    texts = [*TEXTS, "", ODD_TEXT, " ".join(builtin.sentences())]
    script = card_example(release.folder, "SentenceTransformer(") + (
        f"print([it.encode({texts!r}).tolist() for it in (SentenceTransformer({MINILM!r}), model)])"
    )
    printed = run(optimum / "python", "-c", script, cwd=release.folder)
    expected, by_its_onnx_backend = json.loads(printed.splitlines()[-1])

    by_fastembed = fastembed(tmp_path / "fastembed")(release.folder, "onnx/model.onnx", 384, *texts)

    (browser := web.browsers(1)[0]).fetch()
    first = read_vectors((release.folder / "test_vectors.json").read_bytes()).from_raw_input.vectors[0]
    example = browser.consumer.example(release.folder, release.manifest.task, {"model": "fp32"}, first)
    with browser.consumer.running(release.folder, example) as embed:
        by_transformers_js = [embed([text, *example.arguments[1:]], {}, False) for text in texts]

    for vectors in (by_its_onnx_backend, by_fastembed, by_transformers_js):
        print(np.abs(np.subtract(vectors, expected)).max(axis=1))
        np.testing.assert_allclose(vectors, expected, atol=1e-5)


@pytest.mark.parametrize(
    "kind",
    [
        "sentence_encoder",
        "prompted_encoder",
        "instructed_encoder",
        "token_encoder",
        "sparse_encoder",
        "static_encoder",
        "model2vec",
    ],
)
def test_an_embedders_card_gives_what_its_own_library_encodes(kind, tiny, encode, tmp_path):
    release = Steps.of(tiny(kind), variants="fp32", out=tmp_path).release()
    name, given = run_card_example(release.folder)["outputs"].popitem()
    expected = encode(tiny(kind), name, "The train from Lisbon was wonderful.")
    np.testing.assert_allclose(given[0], expected, atol=1e-4)


def test_compare_shows_that_optimums_default_int8_misses_the_budget(optimum, tmp_path):
    cli = optimum / "optimum-cli"
    run(cli, "export", "onnx", "-m", MINILM, tmp_path / "fp32")
    run(cli, "onnxruntime", "quantize", "--onnx_model", "fp32", "--avx2", "-o", "int8", cwd=tmp_path)

    files = "fp32/model.onnx", "int8/model_quantized.onnx"
    printed = onnxship("compare", MINILM, *files, code=1, cwd=tmp_path).stdout

    print(printed)
    assert "fp32/model.onnx is within the float tolerance." in printed
    assert "int8/model_quantized.onnx misses the budget for int8: cosine of sentence_embedding" in printed
