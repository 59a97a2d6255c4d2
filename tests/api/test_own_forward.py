"""A live model's own forward() is lost in saving, so it must answer as the stock class does."""

from types import SimpleNamespace

import pytest
import torch
import transformers as hf

import onnxship
from onnxship.api.callback import ShipCallback
from onnxship.api.snapshot import live_model
from support import checkpoints


class MeanBertForSequenceClassification(hf.BertForSequenceClassification):
    def forward(self, input_ids, attention_mask=None):
        return {"logits": self.classifier(self.bert(input_ids, attention_mask)[0].mean(dim=1))}


class PlainBertForSequenceClassification(hf.BertPreTrainedModel):
    forward = MeanBertForSequenceClassification.forward

    def __init__(self, config):
        super().__init__(config)
        self.bert, self.dropout, self.classifier = (
            hf.BertModel(config),
            torch.nn.Dropout(),
            torch.nn.Linear(32, 2),
        )
        self.post_init()


class WeightedBertForSequenceClassification(hf.BertForSequenceClassification):
    def forward(self, labels=None, **inputs):
        logits = super().forward(**inputs).logits
        return logits.sum(), logits.softmax(dim=-1)


def made(kind):
    return checkpoints.lively(kind(checkpoints.bert_config())).train()


@pytest.mark.parametrize("kind", [MeanBertForSequenceClassification, PlainBertForSequenceClassification])
def test_another_answer_is_refused_and_the_weights_are_kept(kind, tmp_path):
    with pytest.raises(onnxship.BadInput, match=f"forward.. of {kind.__name__}.*--factory"):
        onnxship.ship(made(kind), checkpoints.tokenizer(), out=tmp_path / "out")
    assert list(tmp_path.rglob("model.safetensors"))


def test_the_callback_refuses_it_too(tmp_path):
    callback = ShipCallback(checkpoints.tokenizer(), out=tmp_path / "out")
    arguments = SimpleNamespace(output_dir=tmp_path / "run", fsdp=None, deepspeed=None)
    callback.on_train_end(arguments, hf.TrainerState(), None, model=made(MeanBertForSequenceClassification))
    assert "answers otherwise" in str(callback.error)


def test_another_loss_is_harmless_and_the_model_is_left_as_it_was(tmp_path):
    model = made(WeightedBertForSequenceClassification)
    model.bert.embeddings.eval()
    generator = torch.get_rng_state()
    with live_model(model, None, {"out": tmp_path / "out"}, keep=False):
        assert model.bert.encoder.training and not model.bert.embeddings.training
    assert torch.equal(torch.get_rng_state(), generator)
