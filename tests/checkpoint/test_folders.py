"""Trainer folders, the Hub cache, paths, and files that are elsewhere, unfinished or quantized."""

import json
import math
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from onnxship.core.errors import BadInput
from onnxship.settings import Settings
from support import checkpoints

COMMIT = "a1" * 20


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-20])


@pytest.fixture
def run(model, tmp_path):
    """Checkpoints 9, 10 and 100, each with its number as its head's bias. The tokenizer lies beside them."""
    checkpoints.tokenizer().save_pretrained(folder := tmp_path / "run")
    for step in (9, 10, 100):
        model.classifier.bias.data.fill_(step)
        model.save_pretrained(folder / f"checkpoint-{step}")
        state = {"global_step": step, "max_steps": 100, "log_history": [{"loss": math.nan}] * step}
        (folder / f"checkpoint-{step}/trainer_state.json").write_text(json.dumps(state))
    return folder


def step_of(loaded):
    return load_file(loaded.checkpoint.folder / "model.safetensors")["classifier.bias"][0]


def trainer_of(model, folder, *callbacks, max_steps):
    """Its first checkpoint is its best."""
    rows = [{"input_ids": [2, 7 + row, 3], "labels": row % 2} for row in range(4)]
    falling = iter([0.9, 0.5])
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=max_steps,
        save_steps=1,
        eval_strategy="steps",
        eval_steps=1,
        learning_rate=0.1,
        load_best_model_at_end=True,
        metric_for_best_model="merit",
        use_cpu=True,
        disable_tqdm=True,
    )
    return transformers.Trainer(
        model,
        arguments,
        train_dataset=rows,
        eval_dataset=rows,
        processing_class=checkpoints.tokenizer(),
        compute_metrics=lambda _: {"merit": next(falling)},
        callbacks=list(callbacks),
    )


def test_what_the_trainer_itself_leaves(model, tmp_path, load):
    trainer = trainer_of(model, tmp_path / "run", max_steps=2)
    trainer.train()

    best = load(tmp_path / "run")
    best.assert_is(model)
    assert "checkpoint-1 was taken: trainer_state.json names it as the best" in best.notes

    checkpoints.lively(model, spread=0.1)
    trainer.save_model()
    final = load(tmp_path / "run")
    final.assert_is(model)
    assert "has a final model" in final.notes


@pytest.mark.parametrize(
    ("best", "step", "reason"),
    [
        (None, 100, "it is the newest, and none is marked"),
        ("/mnt/other/run/checkpoint-9", 9, "names it as the best"),
        ("D:\\runs\\checkpoint-10", 10, "names it as the best"),
        ("run/checkpoint-5", 100, "the best one, checkpoint-5, is missing"),
    ],
)
def test_the_best_checkpoint_else_the_newest(best, step, reason, run, load):
    checkpoints.edit_json(run / "checkpoint-100/trainer_state.json", best_model_checkpoint=best)
    loaded = load(run)
    assert step_of(loaded) == step and reason in loaded.notes
    assert "tokenizer was taken from the Trainer folder" in loaded.notes


@pytest.mark.parametrize("spoil", [cut_off, Path.unlink])
@pytest.mark.parametrize("name", ["model.safetensors", "trainer_state.json"])
def test_a_checkpoint_that_is_still_being_written_is_passed_over(spoil, name, run, load):
    spoil(run / "checkpoint-100" / name)
    loaded = load(run, allow="unfinished")
    assert step_of(loaded) == 10 and "newest that is complete" in loaded.notes


def test_a_run_that_is_still_training_is_taken_only_if_named_or_allowed(run, load, refusal):
    checkpoints.edit_json(run / "checkpoint-100/trainer_state.json", max_steps=500)
    assert "may still be running: it is at step 100 of 500" in refusal(run)
    assert step_of(load(run / "checkpoint-100")) == 100
    assert "may not have finished" in load(run, allow="unfinished").notes

    for state in run.glob("*/trainer_state.json"):
        state.unlink()
    assert "no trainer_state.json says" in refusal(run)


def test_a_new_run_in_the_folder_of_a_finished_one_is_not_taken_for_it(run, refusal):
    checkpoints.edit_json(run / "checkpoint-100/trainer_state.json", best_model_checkpoint="checkpoint-9")
    checkpoints.edit_json(run / "checkpoint-9/trainer_state.json", log_history=[{"loss": 0.7}])
    assert "another run has written over checkpoint-9" in refusal(run)


def test_a_run_that_stopped_early_is_finished(model, tmp_path, load, refusal):
    class Night(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            if state.global_step == 1:
                refusals.append(refusal(args.output_dir))

    refusals, stopping = [], transformers.EarlyStoppingCallback()
    trainer = trainer_of(model, tmp_path / "run", Night(), stopping, max_steps=9)
    trainer.train()
    assert trainer.state.global_step == 2 and "at step 1 of 9" in refusals[0]
    load(tmp_path / "run").assert_is(model)

    shutil.rmtree(tmp_path / "run/checkpoint-2")  # As the Trainer does if save_total_limit is 1.
    assert "at step 1 of 9" in refusal(tmp_path / "run")
    trainer.save_state()
    load(tmp_path / "run").assert_is(model)


def test_a_run_that_was_preempted_did_not_stop_early(run, load, refusal):
    stopped = {"TrainerControl": transformers.TrainerControl(should_training_stop=True).state()}
    checkpoints.edit_json(
        run / "checkpoint-100/trainer_state.json", max_steps=500, stateful_callbacks=stopped
    )
    assert step_of(load(run)) == 100
    arguments = transformers.TrainingArguments(run, enable_jit_checkpoint=True, use_cpu=True)
    torch.save(arguments, run / "checkpoint-100/training_args.bin")
    assert "at step 100 of 500" in refusal(run)


def test_the_copy_that_a_trainer_makes_for_the_hub_is_no_final_model(run, load, refusal):
    checkpoints.edit_json(run / "checkpoint-100/trainer_state.json", max_steps=500)
    for name in ("config.json", "model.safetensors"):
        shutil.copy(run / "checkpoint-10" / name, run)
    torch.save(transformers.TrainingArguments(run, push_to_hub=True, use_cpu=True), run / "training_args.bin")
    assert "at step 100 of 500" in refusal(run)
    (run / "README.md").write_text("The card that the last push writes")
    assert step_of(load(run)) == 10


def test_unfinished_files_are_never_read(run, model, refusal):
    for weights in run.glob("*/model.safetensors"):
        cut_off(weights)
    assert "none of its 3 checkpoints is complete" in refusal(run)

    model.save_pretrained(run, max_shard_size="20KB")
    max(run.glob("model-*")).unlink()
    assert "which is missing" in refusal(run)
    (run / "model.safetensors.index.json").unlink()
    assert "no index of them" in refusal(run)

    for shard in run.glob("model-*"):
        shard.unlink()
    torch.save(model.state_dict(), run / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    cut_off(run / "pytorch_model.bin")
    assert "is cut off" in refusal(run)


def test_a_snapshot_in_the_hub_cache(tiny, tmp_path, load, refusal):
    cache = tmp_path / "models--acme--mood"
    (snapshot := cache / "snapshots" / COMMIT).mkdir(parents=True)
    (cache / "blobs").mkdir()
    for index, file in enumerate(sorted(tiny("classifier").iterdir())):
        shutil.copy(file, cache / f"blobs/{index}")
        (snapshot / file.name).symlink_to(f"../../blobs/{index}")
    clean = load(tiny("classifier")).checkpoint.source

    for source in (cache, snapshot):
        loaded = load(source)
        assert loaded.checkpoint.source == clean.model_copy(update={"name": "acme/mood", "revision": COMMIT})
        assert loaded.settings.label == "mood"
    assert load(snapshot / "model.safetensors").checkpoint.source.fingerprint == clean.fingerprint
    (snapshot / "tokenizer.json").resolve().unlink()
    assert "a link to a file that is gone" in refusal(snapshot)


@pytest.mark.parametrize(
    ("kind", "removed"),
    [("classifier", "tokenizer*"), ("image_classifier", "preprocessor*"), ("transcriber", "[vtp]*.json")],
)
def test_a_processor_from_elsewhere(kind, removed, copy_of, tiny, hub, load, refusal):
    for path in (folder := copy_of(kind)).glob(removed):
        path.unlink()
    hub.seed("acme/base", tiny(kind))
    clean = load(tiny(kind)).checkpoint.fingerprints

    for processor in (tiny(kind), "acme/base"):
        assert load(folder, processor=processor).checkpoint.fingerprints == clean
    assert "has no tokenizer or processor files" in refusal(folder, processor=folder)


@pytest.mark.parametrize(
    ("card", "declared"),
    [
        (b"\xef\xbb\xbf---\r\nlicense: [mit, other]\r\n---\r\n", "mit"),
        (b'---\nwidget:\n- text: "Late --- again"\nlicense: mit\n---\n', "mit"),
        (b"---\nlicense: mit\n---\nCaf\xe9\n", "mit"),
        (b"# Title\n---\nlicense: mit\n---\n", None),
        (b"---\nlicense: []\n---\n", None),
    ],
)
def test_the_licence_is_the_one_in_the_cards_front_matter(card, declared, copy_of, load):
    ((folder := copy_of("classifier")) / "README.md").write_bytes(card)
    assert load(folder).checkpoint.source.license == declared


def test_a_named_tokenizer_replaces_the_checkpoints_own_whole(copy_of, tiny, load):
    ((folder := copy_of("classifier")) / "added_tokens.json").write_text('{"stale": 353}')
    loaded = load(folder, processor=tiny("left_padded"))
    assert loaded.task.reader.processor.padding_side == "left"
    assert "added_tokens.json" not in loaded.checkpoint.companions


@pytest.mark.parametrize(
    ("config", "method"),
    [
        ({"quantization_config": {"quant_method": "awq"}}, "(awq)"),
        ({"quantization_config": {"load_in_8bit": True}}, "(bitsandbytes)"),
        ({"quantization": {"bits": 4}}, "(MLX)"),
        ({"quantization_config": None}, "(classifier.weight is I8)"),
    ],
)
def test_a_quantized_checkpoint_is_refused_by_name(config, method, copy_of, refusal):
    checkpoints.edit_json((folder := copy_of("classifier")) / "config.json", **config)
    save_file({"classifier.weight": torch.ones(2, dtype=torch.int8)}, folder / "model.safetensors")
    assert f"already quantized {method}" in refusal(folder)


def test_other_formats_and_a_missing_extra_are_named(tmp_path, hub, refusal, monkeypatch):
    hub.seed("acme/small", {"small.Q4_K_M.gguf": b"GGUF"})
    assert "in GGUF format" in refusal("acme/small")
    monkeypatch.setattr("onnxship.pipelines.readers.picture.find_spec", lambda name: None)
    config = {"architecture": "resnet18", "num_classes": 3, "pretrained_cfg": {}}
    hub.seed("acme/resnet", {"config.json": json.dumps(config), "model.safetensors": b"not fetched"})
    assert "its timm extra" in refusal("acme/resnet")


def test_paths_as_people_type_them(tiny, hub, tmp_path, load, refusal, monkeypatch):
    shutil.copytree(tiny("classifier"), tmp_path / "my models/模型 [v2]")
    shutil.copytree(tiny("classifier"), tmp_path / "runs/sentiment")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    clean = load(tiny("classifier")).checkpoint.fingerprints

    for source in ("~/my models/模型 [v2]/", "my models/模型 [v2]", "runs/sentiment"):
        assert load(source).checkpoint.fingerprints == clean
    assert "There is no folder or file runs/sentimnt. Did you mean runs/sentiment?" in refusal(
        "runs/sentimnt"
    )
    assert f"Did you mean {tmp_path}/runs/sentiment?" in refusal("~/rums/../runs/sentimen")
    assert "There is no folder or file" in refusal("last.ckpt")


@pytest.mark.parametrize(
    ("address", "repo", "revision"),
    [
        ("https://huggingface.co/acme/mood", "acme/mood", None),
        ("huggingface.co/gpt2/tree/main", "gpt2", "main"),
        ("https://hf.co/acme/mood/?library=transformers", "acme/mood", None),
        ("https://huggingface.co/acme/mood/tree/refs%2Fpr%2F1", "acme/mood", "refs/pr/1"),
        ("https://huggingface.co/acme/mood/blob/v2/config.json", "acme/mood", "v2"),
    ],
)
def test_a_models_page_stands_for_its_id(address, repo, revision):
    assert Settings.parse({"source": address}) == Settings.parse({"source": repo, "revision": revision})


@pytest.mark.parametrize(
    "address",
    [
        "https://huggingface.co/datasets/squad",
        "https://huggingface.co/a/b/tree/main/sub",
        "s3://bucket/model",
    ],
)
def test_another_address_is_refused(address):
    with pytest.raises(BadInput, match="a model's own page"):
        Settings.parse({"source": address})
