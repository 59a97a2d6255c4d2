"""Decoders in a real onnxruntime-genai."""

import json
import shutil

import onnx_ir as ir
import onnxruntime_genai as og
import pytest
import torch
import transformers as hf
from huggingface_hub import snapshot_download

from onnxship.core.errors import BadInput
from onnxship.gate.judge import probe
from onnxship.runtimes.genai import Genai
from onnxship.verify.vectors import check_vectors
from support.checkpoints import SMALL, lively
from support.steps import Steps, run_card_example

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def steps(tiny, tmp_path, counted_time):
    return Steps.of(tiny("windowed_writer"), target="genai", out=tmp_path / "out", max_samples=12, threads=1)


def test_a_release_loads_as_it_is_and_writes_what_transformers_does(steps, tiny):
    release = steps.release(fp32=1)

    assert [it.runtimes["genai"].outcome for it in release.manifest.verdicts] == ["passed"] * 2
    assert check_vectors(release.folder, Genai(1)) == []
    card = run_card_example(release.folder, "import onnxruntime_genai")
    model = hf.AutoModelForCausalLM.from_pretrained(tiny("windowed_writer"))
    (expected,) = model.generate(torch.tensor([card["prompt"]]), max_new_tokens=20, do_sample=False).tolist()
    assert card["tokens"].tolist() in (expected, expected[:-1]) and len(expected) > len(card["prompt"]) + 2


def test_the_cache_is_shared_even_if_the_search_finds_that_slower(tiny, monkeypatch):
    def timed(self, attempt):
        attempt.seconds = 1 + ("fused cached attention" in attempt.plan.passes)
        return attempt.seconds

    monkeypatch.setattr("onnxship.quantize.search.trials.Trials.timed", timed)
    steps = Steps.of(tiny("windowed_writer"), target="genai", max_samples=12, threads=1, search_seconds=299)
    assert "fused cached attention" in steps.candidates.candidates[0].recipe.passes


def test_the_config_names_the_recommended_file(steps):
    config = json.loads((steps.release(int8=1).folder / "genai_config.json").read_text())
    assert config["model"]["decoder"]["filename"] == "onnx/model_quantized.onnx"
    assert config["search"]["past_present_share_buffer"]
    assert "model_quantized.onnx needs ONNX Runtime 1.32" in (steps.settings.folder / "README.md").read_text()


def test_a_file_that_loses_its_cache_fails_there(steps):
    path = steps.release().folder / "onnx/model.onnx"
    model = ir.load(path)
    present = model.graph.outputs[2]
    model.graph.append(spoilt := ir.node("Neg", [present]))
    model.graph.outputs[2] = wrong = spoilt.outputs[0]
    wrong.type, wrong.shape, wrong.name, present.name = present.type, present.shape, present.name, "right"
    ir.save(model, path)

    answering = steps.exported.pipeline.answering("model", Genai(1).open(path), None)

    assert "rms_error of log_probs" in probe(answering, steps.exported.cases("model")).reason


def test_another_task_is_refused_before_the_export(tiny):
    with pytest.raises(BadInput, match="--target genai takes only text-generation, and this is text2text"):
        Steps.of(tiny("translator"), target="genai").checkpoint  # noqa: B018


def test_a_file_that_is_no_decoder_does_not_load(tiny):
    with pytest.raises(ValueError, match="not a decoder alone"):
        Genai(1).open(Steps.of(tiny("classifier")).optimized.plain("model"))


@pytest.mark.slow
def test_its_own_tokenizer_reads_a_real_models_files(tmp_path):
    folder = shutil.copytree(snapshot_download(SMOL, allow_patterns=["token*.json"]), tmp_path / "model")
    tokenizer, text = hf.AutoTokenizer.from_pretrained(folder), "The train from Lisbon was 10 minutes late."
    lively(hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=len(tokenizer), **SMALL))).save_pretrained(folder)
    options = {"variants": "fp32", "max_samples": 4, "max_length": 32, "out": tmp_path / "out"}

    release = Steps.of(folder, target="genai", **options).release()

    assert og.Tokenizer(og.Model(str(release.folder))).encode(text).tolist() == tokenizer.encode(text)
