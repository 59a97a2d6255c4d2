"""What `ship()` and the callback do in the training process. tests/slow/test_training.py goes all the way."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
import transformers

import onnxship
from onnxship.api.callback import ShipCallback
from onnxship.api.snapshot import live_model
from support import checkpoints
from support.steps import Steps


@pytest.fixture
def model(tiny):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny("classifier")).train()
    model.config.architectures = None
    return model


@pytest.mark.parametrize(
    "wrap", [lambda model: model, torch.nn.DataParallel, partial(torch.compile, backend="eager")]
)
def test_a_live_model_is_saved_as_it_is_and_left_as_it_was(model, wrap, tiny, tmp_path):
    config, generator = model.config.to_dict(), torch.get_rng_state()
    with live_model(
        wrap(model), checkpoints.tokenizer(), {"out": tmp_path / "mood/best"}, keep=False
    ) as folder:
        saved = Steps.of(folder).checkpoint
    assert saved.fingerprints["weights"] == Steps.of(tiny("classifier")).checkpoint.fingerprints["weights"]
    assert (saved.source.name, saved.task) == ("mood-best", "text-classification")
    assert (
        model.training and model.config.to_dict() == config and torch.equal(torch.get_rng_state(), generator)
    )
    assert list((tmp_path / "mood").iterdir()) == []


def test_the_weights_outlive_a_failure(model, tmp_path):
    with pytest.raises(onnxship.BadInput, match="varients") as refused:
        onnxship.ship(model, checkpoints.tokenizer(), out=tmp_path / "out", varients="int8")
    (weights,) = tmp_path.rglob("model.safetensors")
    assert refused.value.__notes__ == [f"The model is saved in {weights.parent}"]


def test_what_is_no_model_or_needs_no_tokenizer(tiny):
    with pytest.raises(onnxship.BadInput, match="Linear has no save_pretrained"):
        onnxship.ship(torch.nn.Linear(1, 1))
    with pytest.raises(onnxship.BadInput, match="goes with a live model"):
        onnxship.ship(tiny("classifier"), checkpoints.tokenizer())


def test_the_callback_checks_its_options_before_the_training():
    with pytest.raises(onnxship.BadInput, match="Did you mean 'variants'"):
        ShipCallback(varients="int8")
    with pytest.raises(onnxship.BadInput, match="does not take copy_to"):
        ShipCallback(deployment="ship-model/on-demand", copy_to="app")


@pytest.mark.parametrize("is_first", [False, True])
def test_only_the_first_rank_ships_and_its_failure_is_not_raised(model, is_first, tmp_path, caplog):
    callback = ShipCallback(out=tmp_path / "out")
    arguments = SimpleNamespace(output_dir=tmp_path / "run", fsdp=None, deepspeed=None)
    state = transformers.TrainerState(is_world_process_zero=is_first)

    callback.on_train_end(arguments, state, None, model=model, processing_class=None)

    assert callback.result is None and (tmp_path / "run").exists() == is_first
    assert ("tokenizer" in str(callback.error)) == ("The model is saved in" in caplog.text) == is_first


def test_the_callback_does_not_ship_a_trial_of_a_search(model, tmp_path):
    callback = ShipCallback(checkpoints.tokenizer(), out=tmp_path / "out")
    arguments = transformers.TrainingArguments(tmp_path / "run", use_cpu=True)

    callback.on_train_end(arguments, transformers.TrainerState(is_hyper_param_search=True), None, model=model)

    assert "hyperparameter search" in str(callback.error) and not (tmp_path / "out").exists()


def test_the_callback_does_not_ship_a_run_that_was_preempted(model, tmp_path):
    callback = ShipCallback(checkpoints.tokenizer(), out=tmp_path / "out")
    arguments = transformers.TrainingArguments(tmp_path / "run", enable_jit_checkpoint=True, use_cpu=True)

    callback.on_train_end(arguments, transformers.TrainerState(global_step=3, max_steps=9), None, model=model)

    assert "interrupted at step 3 of 9" in str(callback.error) and not (tmp_path / "out").exists()
