"""Decoders in a real onnxruntime-genai."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import onnxruntime_genai as og
import pytest
import torch
import transformers as hf
from huggingface_hub import snapshot_download

from onnxship.core.errors import BadInput, GateRefused
from onnxship.core.manifest import NEW_TOKENS
from onnxship.gate.cases import TIMED, read_case
from onnxship.gate.judge import probe
from onnxship.publish.review import compare_records
from onnxship.runtimes.targets import genai
from onnxship.runtimes.targets.genai import CONFIG, Genai, GenaiCpu, genai_config
from onnxship.verify.vectors import check_vectors
from support.checkpoints import SMALL, edit_json, lively
from support.graphs import relative_error
from support.steps import Steps, run_card_example

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def steps(tiny, tmp_path, counted_time):
    return Steps.of(tiny("windowed_writer"), target="genai", out=tmp_path / "out", max_samples=24, threads=1)


def test_a_release_loads_as_it_is_and_writes_what_transformers_does(steps, tiny):
    release = steps.release(fp32=1)

    assert [it.runtimes["genai"].outcome for it in release.manifest.verdicts] == ["passed"] * 2
    assert check_vectors(release.folder, Genai(1)) == []
    card = run_card_example(release.folder, "import onnxruntime_genai")
    model = hf.AutoModelForCausalLM.from_pretrained(tiny("windowed_writer"))
    (expected,) = model.generate(torch.tensor([card["prompt"]]), max_new_tokens=20, do_sample=False).tolist()
    assert card["tokens"].tolist() in (expected, expected[:-1]) and len(expected) > len(card["prompt"]) + 2


def test_a_file_without_a_mask_passes_there_token_by_token_and_reads_a_padded_batch(
    tiny, tmp_path, counted_time
):
    steps = Steps.of(tiny("writer"), target="genai", out=tmp_path / "out", max_samples=24, threads=1)
    release, int8 = steps.release(int8=1), steps.verdict("int8")
    model = og.Model(str(release.folder))

    def logits(*prompts):
        options = og.GeneratorParams(model)
        options.set_search_options(max_length=16, batch_size=len(prompts))
        (generator := og.Generator(model, options)).append_tokens(np.array(prompts))
        return generator.get_logits()[:, -1]

    assert {"causal mask dropped", "last logits by default"} <= set(int8.recipe.passes)
    assert int8.runtimes["genai"].outcome == "passed" and check_vectors(release.folder, Genai(1)) == []
    alone = np.concatenate([logits([20, 21, 22, 23]), logits([30, 31])])
    assert relative_error(logits([20, 21, 22, 23], [30, 31, 0, 0]), alone) < 0.05
    assert "only the last token's logits" in (release.folder / "README.md").read_text()
    earlier = release.manifest.model_copy(deep=True)
    earlier.verdicts[-1].recipe.passes.remove("last logits by default")
    (change,) = compare_records(earlier, release.manifest)
    assert change.kind == "outputs" and change.text.endswith("all tokens, and now those of the last token.")


def test_the_search_also_times_the_reading_of_a_long_prompt(steps):
    cases = (read_case(path) for path in steps.exported.cases("model").paths(*TIMED))
    writing, reading = (steps.exported.pipeline.timed_shapes("model", it.inputs) for it in cases)
    assert reading["input_ids"] > writing["input_ids"] and reading[NEW_TOKENS] == [1]


def test_the_cache_is_shared_even_if_the_search_finds_that_slower(tiny, monkeypatch):
    def timed(self, attempt):
        attempt.seconds = 1 + ("fused cached attention" in attempt.plan.passes)
        return attempt.seconds

    monkeypatch.setattr("onnxship.quantize.search.trials.Trials.timed", timed)
    steps = Steps.of(tiny("windowed_writer"), target="genai", max_samples=24, threads=1, search_seconds=299)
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


@pytest.fixture
def configured(steps, tiny, tmp_path):
    """The release with another generation config: a function that generates in each library."""
    folder = shutil.copytree(steps.release(fp32=1).folder, tmp_path / "changed")
    model = hf.AutoModelForCausalLM.from_pretrained(tiny("windowed_writer"))

    def both(prompt, **settings):
        edit_json(folder / "generation_config.json", **settings)
        (folder / CONFIG).write_text(json.dumps(genai_config(folder, "onnx/model.onnx")))
        options = og.GeneratorParams(loaded := og.Model(str(folder)))
        options.set_search_options(max_length=len(prompt) + 12)
        (generator := og.Generator(loaded, options)).append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
        given, config = torch.tensor([prompt]), hf.GenerationConfig.from_pretrained(folder, max_new_tokens=12)
        (theirs,) = model.generate(given, config, attention_mask=torch.ones_like(given)).tolist()
        return generator.get_sequence(0).tolist(), theirs

    both.folder = folder
    return both


@pytest.mark.parametrize(("pad", "last"), [(None, 0), (None, 3), (3, 3), (9, 9), (1, 1)])
def test_no_token_of_a_prompt_is_taken_for_padding(pad, last, configured):
    ours, theirs = configured([20, 21, 22, last], pad_token_id=pad)
    assert ours == theirs


def test_a_token_for_padding_alone_is_kept(steps):
    assert json.loads((steps.release().folder / CONFIG).read_text())["model"]["pad_token_id"] == 0


@pytest.mark.parametrize("settings", [{"no_repeat_ngram_size": 1}, {"num_beams": 3}])
def test_the_generation_config_is_followed(settings, configured):
    plain, _ = configured([20, 21, 22])
    ours, theirs = configured([20, 21, 22], **settings)
    assert ours == theirs != plain


@pytest.mark.parametrize(
    ("lost", "settings", "file"),
    [
        ("pad_token_id", {}, "model.onnx"),  # Only among all tokens' logits can it pick the wrong token's.
        ("no_repeat_ngram_size", {"no_repeat_ngram_size": 1}, "model_quantized.onnx"),
    ],
)
def test_the_gate_compares_the_tokens_that_it_picks(lost, settings, file, steps, configured, monkeypatch):
    def lacking(*place):
        config = genai_config(*place)
        return {part: {name: it for name, it in config[part].items() if name != lost} for part in config}

    def picked():
        model = Genai(1).open(configured.folder / "onnx" / file)
        return pipeline.check_loop(model, steps.exported.cases("model"))[0]

    edit_json(configured.folder / "generation_config.json", pad_token_id=None, **settings)
    pipeline = steps.exported.pipeline.model_copy(deep=True)
    pipeline.decoding.rules = replace(pipeline.decoding.rules, **settings)
    assert picked().passed
    monkeypatch.setattr(genai, "genai_config", lacking)
    assert not picked().passed


def test_a_file_with_only_the_last_logits_takes_no_token_of_one_prompt_for_padding(configured):
    def logits(pad):
        edit_json(configured.folder / "generation_config.json", pad_token_id=pad)
        model = Genai(1).open(configured.folder / "onnx/model_quantized.onnx")
        assert model.pad_token == (-1 if pad is None else pad)
        return model({"input_ids": prompt, "attention_mask": 1 + 0 * prompt, "logits_to_keep": [1]} | cache)

    prompt, cache = np.array([[20, 21, 22, 0]]), {"past_key_values.0.key": np.zeros((1, 2, 0, 16))}
    assert np.array_equal(logits(None)["logits"], logits(0)["logits"])


def test_a_file_whose_loop_picks_other_tokens_is_left_out(tiny, monkeypatch, counted_time):
    def penalising(*place):
        config = genai_config(*place)
        return config | {"search": config["search"] | {"repetition_penalty": 0.1}}

    monkeypatch.setattr(genai, "genai_config", penalising)
    # With bytes of its own, since the store does not know what the test does to the config.
    options = {"max_samples": 24, "threads": 1, "variants": "fp32", "metadata": {"test": "penalised"}}
    steps = Steps.of(tiny("windowed_writer"), target="genai", **options)
    with pytest.raises(GateRefused, match="in onnxruntime-genai, picked_tokens"):
        steps.verified  # noqa: B018


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"suppress_tokens": [5], "min_new_tokens": 2}, "cannot follow min_new_tokens, suppress_tokens"),
        ({"do_sample": True, "min_p": 0.1}, "cannot follow min_p"),
        ({"eos_token_id": None}, "Set eos_token_id"),
        ({"min_p": 0.1, "suppress_tokens": [], "cache_implementation": "hybrid"}, None),
    ],
)
def test_a_setting_that_it_cannot_follow_is_refused_by_name(settings, cause, tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": 3} | settings))
    with pytest.raises(BadInput, match=cause) if cause else nullcontext():
        GenaiCpu().add_companions(tmp_path)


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
