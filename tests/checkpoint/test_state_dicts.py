"""The reference is the model as it was before saving, cast to the saved dtype."""

import argparse
import shutil
import subprocess
import sys

import onnx
import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch import nn

from onnxship.checkpoint.forms import tensors
from onnxship.checkpoint.weights import stored_tensors
from onnxship.export.loading import load_model
from support import checkpoints
from support.steps import Steps


class Leaves:
    """Unpickling it leaves a file behind."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return shutil.copyfile, (__file__, self.path)


class Tuner(nn.Module):
    """As a LightningModule holds its model."""

    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            self.add_module(name, child)


def behind(prefix, model):
    return {prefix + name: tensor for name, tensor in model.state_dict().items()}


@pytest.fixture
def bare(copy_of):
    """The classifier's folder without its weights."""
    (folder := copy_of("classifier")).joinpath("model.safetensors").unlink()
    return folder


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("form", ["shards", "bin", "old bin"])
def test_what_transformers_reads_is_used_where_it_lies(form, dtype, model, bare, load):
    model.to(dtype)
    if form == "shards":
        model.save_pretrained(bare, max_shard_size="20KB")
        assert (bare / "model.safetensors.index.json").exists()
    else:
        torch.save(
            model.state_dict(), bare / "pytorch_model.bin", _use_new_zipfile_serialization=form == "bin"
        )
    loaded = load(bare)
    loaded.assert_is(model)
    assert loaded.checkpoint.folder == bare and not loaded.notes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_weights_that_are_not_finite_are_found_in_each_dtype(dtype, tmp_path):
    values = {"fine": [1.0, -6e4], "empty": [], "nan": [0.0, torch.nan], "scalar": -torch.inf}
    save_file(
        {name: torch.tensor(it, dtype=dtype) for name, it in values.items()}, tmp_path / "a.safetensors"
    )
    found = {it.name for it in stored_tensors(tmp_path, ["a.safetensors"]) if not it.is_finite()}
    assert found == {"nan", "scalar"}


def test_the_index_of_an_earlier_save_does_not_hide_the_weights(model, bare, load):
    model.save_pretrained(bare, max_shard_size="20KB")
    model.save_pretrained(bare)
    assert (bare / "model.safetensors.index.json").exists() and not list(bare.glob("*-of-*"))
    load(bare).assert_is(model)


def test_a_name_like_a_shards_is_no_shard(model, bare, load):
    torch.save(model.state_dict(), bare / "end-of-epoch.pt")
    load(bare / "end-of-epoch.pt").assert_is(model)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "model.", "module._orig_mod.net."])
@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_weights_behind_a_prefix(prefix, name, model, bare, load):
    (torch.save if name.endswith(".bin") else save_file)(behind(prefix, model), bare / name)
    loaded = load(bare)
    loaded.assert_is(model)
    assert all(part in loaded.notes for part in prefix.rstrip(".").split("."))


def test_a_lightning_file_gives_the_release_of_the_clean_checkpoint(model, tiny, tmp_path):
    loss = nn.CrossEntropyLoss(weight=torch.ones(2))
    optimizer = {"state": {0: {"exp_avg": torch.ones(2, 2)}}}
    options = argparse.Namespace(out=tmp_path, hook=Leaves(tmp_path / "ran"))
    state = Tuner(model=nn.DataParallel(model), loss=loss).state_dict()
    content = {"epoch": 3, "state_dict": state, "optimizer_states": [optimizer], "hyper_parameters": options}
    torch.save(content, path := tmp_path / "epoch=3-step=40.ckpt")
    clean = Steps.of(tiny("classifier"), out=tmp_path / "clean").release().manifest

    manifest = Steps.of(path, base=tiny("classifier"), out=tmp_path / "out").release().manifest

    ours, theirs = (onnx.load(tmp_path / name / "onnx/model.onnx") for name in ("out", "clean"))
    assert ours.graph == theirs.graph
    assert manifest.files["tokenizer.json"] == clean.files["tokenizer.json"]
    assert manifest.source.name == "epoch=3-step=40" and not (tmp_path / "ran").exists()
    assert manifest.notes[:5] == [
        "The weights were taken from the file's 'state_dict' entry.",
        "Removed 'model.module.' from the names of the weights.",
        "Left out as no part of the model: loss.weight.",
        "The config was taken from classifier.",
        "The tokenizer was taken from classifier.",
    ]


def test_a_head_that_the_base_lacks_needs_its_task_named(tiny, tmp_path, load, refusal):
    tuned = checkpoints.lively(transformers.BertForSequenceClassification(checkpoints.bert_config("abcde")))
    torch.save({"model_state_dict": tuned.state_dict(), "loss": torch.ones(())}, path := tmp_path / "best.pt")

    assert "no place: classifier.bias, classifier.weight" in refusal(path, base=tiny("encoder"))
    loaded = load(path, base=tiny("sentence_encoder"), task="text-classification")

    loaded.assert_is(tuned)
    assert len(loaded.task.head.labels) == 5 and "modules.json" not in loaded.checkpoint.companions


def test_layers_beyond_the_bases_are_not_dropped_whatever_the_task(model, tiny, tmp_path, load, refusal):
    deeper = transformers.BertForSequenceClassification(checkpoints.bert_config(num_hidden_layers=2))
    torch.save(deeper.state_dict(), path := tmp_path / "deeper.pt")
    for task in ("text-classification", "feature-extraction"):
        assert "encoder.layer.1" in refusal(path, base=tiny("classifier"), task=task)

    torch.save(model.state_dict(), path)
    load(path, base=tiny("classifier"), task="feature-extraction").assert_is(model.bert)


def test_a_base_with_its_own_code(model, tmp_path, load, refusal):
    checkpoints.with_own_code(base := tmp_path / "base", "pass")
    torch.save(behind("net.", model), path := tmp_path / "model.pt")

    assert "--trust-remote-code" in refusal(path, base=base)
    built, _ = load_model(load(path, base=base, trust_remote_code=True).task)
    assert type(built).__name__ == "OwnModel" and torch.equal(
        built.classifier.weight, model.classifier.weight
    )


def test_tied_weights_with_a_config_file_and_a_processor(tiny, tmp_path, load):
    tuned = transformers.AutoModelForMaskedLM.from_pretrained(tiny("mask_filler"))
    torch.save(tuned.state_dict(), path := tmp_path / "weights.pth")
    (tmp_path / "configs").mkdir()
    config = shutil.copy(tiny("mask_filler") / "config.json", tmp_path / "configs/bert.json")
    load(path, base=config, processor=tiny("encoder")).assert_is(tuned)


def test_a_named_file_wins_over_the_folders_weights(model, copy_of, load):
    folder = copy_of("classifier")
    torch.save(checkpoints.lively(model, spread=0.1).state_dict(), folder / "pytorch_model.bin")
    load(folder / "pytorch_model.bin").assert_is(model)
    assert load(folder / "model.safetensors").checkpoint.folder == folder


def test_a_larger_vocabulary_needs_its_own_tokenizer(model, tiny, tmp_path, load, refusal):
    tokenizer = checkpoints.tokenizer()
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    torch.save(model.state_dict(), path := tmp_path / "model.pt")

    assert "--processor" in refusal(path, base=tiny("classifier"))
    load(path, base=tiny("classifier"), processor=tmp_path / "tokenizer").assert_is(model)


def test_a_pickled_model_is_read_only_when_trusted(model, tiny, tmp_path, load, refusal):
    model.hook = Leaves(tmp_path / "ran")
    torch.save(model, path := tmp_path / "whole.pt")

    assert "--trust-pickle" in refusal(path, base=tiny("classifier"))
    assert not (tmp_path / "ran").exists()
    load(path, base=tiny("classifier"), trust_pickle=True).assert_is(model)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda model: Tuner(student=model, teacher=model).state_dict(), "two models, behind 'student.'"),
        (lambda model: Tuner(net=model, head=nn.Linear(2, 2)).state_dict(), "no place: head.weight"),
        (lambda model: {"ema": model.state_dict(), "raw": model.state_dict()}, "both 'ema' and 'raw'"),
        (lambda model: nn.Sequential(nn.Linear(2, 2)).state_dict(), "None of the weights"),
        (lambda model: model.bert.state_dict(), "would be random"),
        (lambda model: [1, 2], "holds no state dict"),
        (lambda model: {"a.weight": torch.ones(2, dtype=torch.int8)}, "already quantized (a.weight is int8)"),
    ],
)
def test_a_file_that_is_not_clearly_this_model(content, cause, model, tiny, tmp_path, refusal):
    torch.save(content(model), path := tmp_path / "model.pt")
    assert cause in refusal(path, base=tiny("classifier"))


def test_a_state_dict_without_a_config_or_among_others(model, tmp_path, refusal):
    torch.save(model.state_dict(), tmp_path / "a.pt")
    assert "with --base" in refusal(tmp_path / "a.pt")
    shutil.copy(tmp_path / "a.pt", tmp_path / "b.pt")
    assert "several weight files: a.pt, b.pt" in refusal(tmp_path)


def test_a_prefix_on_the_hub_is_named_and_removed_on_request(model, bare, hub, load):
    save_file(behind("model.", model), bare / "model.safetensors")
    hub.seed("acme/wrapped", bare)
    with pytest.raises(Exception, match="give the same model as --base"):
        load("acme/wrapped").assert_is(model)
    load("acme/wrapped", base="acme/wrapped").assert_is(model)


def test_a_file_that_changes_while_it_is_read_is_not_kept(model, tiny, tmp_path, load, refusal, monkeypatch):
    torch.save(behind("late.", model), path := tmp_path / "model.pt")
    read = tensors.read_weights

    def read_as_training_saves_again(*arguments, **options):
        stored = read(*arguments, **options)
        torch.save(behind("late.", checkpoints.lively(model, spread=0.1)), tmp_path / "next.pt")
        (tmp_path / "next.pt").replace(path)
        return stored

    with monkeypatch.context() as patch:
        patch.setattr(tensors, "read_weights", read_as_training_saves_again)
        assert "changed while it was being read" in refusal(path, base=tiny("classifier"))
    load(path, base=tiny("classifier")).assert_is(model)


def test_neither_a_plain_checkpoint_nor_one_seen_before_imports_torch(model, tiny, bare, load, tmp_path):
    torch.save(behind("module.", model), bare / "pytorch_model.bin")
    fingerprint = load(bare).checkpoint.source.fingerprint
    script = (
        "import sys; from onnxship.settings import Settings\n"
        "from onnxship.checkpoint.step import load_checkpoint\n"
        "for source in sys.argv[1:]: print(load_checkpoint(Settings(source=source)).source.fingerprint)\n"
        "assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, tiny("left_padded"), shutil.copytree(bare, tmp_path / "moved")]
    assert subprocess.check_output(command, text=True).split()[1] == fingerprint
