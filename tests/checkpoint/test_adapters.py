"""The reference is the adapted model's own answers, before it was saved."""

import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from onnxship.export.loading import load_model
from support import checkpoints

INPUTS = checkpoints.tokenizer()(["the train was late", "two dogs"], padding=True, return_tensors="pt")
CLASSIFIER = transformers.AutoModelForSequenceClassification


def trained(model, config, folder):
    adapted = peft.get_peft_model(model, config)
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter += 0.2 * torch.randn(parameter.shape, generator=generator)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.eval()


def assert_answers_as(loaded, adapted):
    merged, _ = load_model(loaded.task)
    with torch.no_grad():
        expected = adapted(**INPUTS)[0]
        torch.testing.assert_close(merged(**INPUTS)[0], expected, rtol=0, atol=1e-4)
        with adapted.disable_adapter():
            assert not torch.allclose(adapted(**INPUTS)[0], expected, atol=1e-2)


@pytest.fixture
def lora(tiny, tmp_path):
    """Three classes, on a base that has two."""
    model = CLASSIFIER.from_pretrained(tiny("classifier"), num_labels=3, ignore_mismatched_sizes=True)
    return trained(model, peft.LoraConfig(task_type="SEQ_CLS"), tmp_path / "lora")


@pytest.mark.parametrize(
    ("base", "auto", "config"),
    [
        ("classifier", CLASSIFIER, peft.LoraConfig(task_type="SEQ_CLS", use_dora=True)),
        ("classifier", CLASSIFIER, peft.IA3Config(task_type="SEQ_CLS")),
        ("classifier", CLASSIFIER, peft.LoHaConfig(target_modules=["query"])),
        ("mask_filler", transformers.AutoModelForTokenClassification, peft.LoraConfig(task_type="TOKEN_CLS")),
        ("sentence_encoder", transformers.AutoModel, peft.LoraConfig(task_type="FEATURE_EXTRACTION")),
    ],
)
def test_an_adapter_is_merged_with_its_head(base, auto, config, tiny, tmp_path, load):
    adapted = trained(auto.from_pretrained(tiny(base)), config, tmp_path / "adapter")
    loaded = load(tmp_path / "adapter")
    assert_answers_as(loaded, adapted)
    assert f"adapter was merged into {base}." in loaded.notes
    assert ("2_Dense/model.safetensors" in loaded.checkpoint.companions) == (base == "sentence_encoder")


@pytest.mark.parametrize(
    ("base", "auto", "task"),
    [
        ("windowed_writer", transformers.AutoModelForCausalLM, "CAUSAL_LM"),
        ("translator", transformers.AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM"),
    ],
)
def test_an_adapter_of_a_model_that_generates(base, auto, task, tiny, tmp_path, load):
    adapted = trained(auto.from_pretrained(tiny(base)), peft.LoraConfig(task_type=task), tmp_path / "adapter")
    load(tmp_path / "adapter").assert_is(adapted.merge_and_unload(), atol=1e-6)


def test_the_fingerprint_follows_the_content_alone(lora, copy_of, tmp_path, load, monkeypatch):
    first = load(tmp_path / "lora")
    assert_answers_as(first, lora)
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path / "another store"))
    again = load(shutil.copytree(tmp_path / "lora", tmp_path / "moved"), base=copy_of("classifier"))
    assert again.checkpoint.source.fingerprint == first.checkpoint.source.fingerprint


def test_a_base_on_the_hub_is_pinned(lora, model, tiny, hub, tmp_path, load):
    repo = hub.seed("acme/base", tiny("classifier"))
    checkpoints.edit_json(tmp_path / "lora/adapter_config.json", base_model_name_or_path="acme/base")
    before = load(tmp_path / "lora")
    commit = before.notes.split("acme/base at commit ")[1][:40]
    checkpoints.lively(model, spread=0.1).save_pretrained(tmp_path / "next")
    repo.commit({"model.safetensors": (tmp_path / "next/model.safetensors").read_bytes()}, "Retrain")

    assert load(tmp_path / "lora").checkpoint.source != before.checkpoint.source
    assert load(tmp_path / "lora", base=f"acme/base@{commit}").checkpoint.source == before.checkpoint.source
    checkpoints.edit_json(tmp_path / "lora/adapter_config.json", revision=commit)
    hub.seed("acme/adapter", tmp_path / "lora")
    assert_answers_as(load("acme/adapter"), lora)


def test_a_base_from_another_machine_is_asked_for(lora, tiny, hub, tmp_path, refusal):
    hub.seed("acme/adapter", tmp_path / "lora")
    assert "not at hand" in refusal("acme/adapter")
    checkpoints.edit_json(tmp_path / "lora/adapter_config.json", base_model_name_or_path="/gone/base")
    assert "trained on /gone/base, which is not at hand. Name the base" in refusal(tmp_path / "lora")
    assert "Check that --base" in refusal(tmp_path / "lora", base=tiny("left_padded"))


@pytest.mark.parametrize("lost", ["classifier", "lora_B"])
def test_an_adapter_that_lacks_weights(lost, lora, tmp_path, refusal):
    path = tmp_path / "lora/adapter_model.safetensors"
    save_file({name: tensor for name, tensor in load_file(path).items() if lost not in name}, path)
    message = refusal(tmp_path / "lora")
    assert lost in message and "would be random" in message


def test_an_adapter_whose_head_was_never_saved(tiny, tmp_path, refusal):
    trained(CLASSIFIER.from_pretrained(tiny("encoder")), peft.LoraConfig(), tmp_path / "adapter")
    assert "would be random" in refusal(tmp_path / "adapter")


def test_adapters_that_cannot_be_merged(tiny, tmp_path, refusal):
    prompt = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
    trained(CLASSIFIER.from_pretrained(tiny("classifier")), prompt, tmp_path / "prompt")
    assert "PROMPT_TUNING adapter, which cannot be merged" in refusal(tmp_path / "prompt")


@pytest.mark.filterwarnings("ignore")
def test_an_adapter_on_one_of_two_tied_layers_is_never_merged_into_both(tiny, tmp_path, refusal):
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny("mask_filler"))
    trained(model, peft.LoraConfig(target_modules=["word_embeddings"]), tmp_path / "adapter")
    assert "changes its answers" in refusal(tmp_path / "adapter")


@pytest.mark.filterwarnings("ignore")
def test_a_head_that_was_trained_apart_from_its_tied_table_stays_apart(tiny, tmp_path, load):
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny("mask_filler"))
    adapted = trained(model, peft.LoraConfig(modules_to_save=["decoder"]), tmp_path / "adapter")
    assert_answers_as(load(tmp_path / "adapter"), adapted)


def test_an_adapter_beside_a_whole_model_is_ambiguous(lora, tiny, tmp_path, refusal):
    shutil.copytree(tiny("classifier"), tmp_path / "lora", dirs_exist_ok=True)
    assert "both a whole model and an adapter" in refusal(tmp_path / "lora")
