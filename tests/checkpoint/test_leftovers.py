"""No form of a checkpoint loses a trained weight in silence, and harmless leftovers stop none."""

from importlib.util import find_spec

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch import nn

from onnxship.core.errors import BadInput
from onnxship.export.loading import load_model
from support import checkpoints
from support.steps import Steps

NEEDS_TIMM = pytest.mark.skipif(not find_spec("timm"), reason="timm is not installed")
NAMED = r"no place: case_embeddings\.weight.*--factory"


class CasedBertForTokenClassification(hf.BertForTokenClassification):
    def __init__(self, config):
        super().__init__(config)
        self.case_embeddings = nn.Embedding(2, config.hidden_size)

    def forward(self, input_ids, **inputs):
        words = self.bert.embeddings.word_embeddings(input_ids)
        return super().forward(inputs_embeds=words + self.case_embeddings(input_ids % 2), **inputs)


@pytest.fixture
def cased(tmp_path):
    checkpoints.save_text(
        model := CasedBertForTokenClassification(checkpoints.bert_config()), tmp_path / "cased"
    )
    return model


def add_weights(path, weights):
    save_file(load_file(path) | weights, path, metadata={"format": "pt"})


@pytest.mark.parametrize("task", [None, "token-classification", "feature-extraction"])
def test_a_subclass_with_one_more_table_is_refused(task, cased, tmp_path):
    with pytest.raises(BadInput, match=NAMED):
        assert Steps.of(tmp_path / "cased", task=task).exported


@pytest.mark.parametrize("form", ["shards", "bin", "trainer", "state dict", "prefix", "adapter"])
def test_the_table_is_missed_in_every_form(form, cased, tiny, tmp_path):
    source, options = tmp_path / "cased", {}
    if form != "adapter":
        (source / "model.safetensors").unlink()
    if form == "shards":
        cased.save_pretrained(source, max_shard_size="20KB")
    elif form == "bin":
        torch.save(cased.state_dict(), source / "pytorch_model.bin")
    elif form == "trainer":
        cased.save_pretrained(source := source / "checkpoint-5")
    elif form == "state dict":
        torch.save(cased.state_dict(), source := tmp_path / "best.pt")
        options = {"base": tiny("tagger")}
    elif form == "prefix":
        checkpoints.edit_json(source / "config.json", architectures=["BertForTokenClassification"])
        save_file(nn.DataParallel(cased).state_dict(), source / "model.safetensors")
    else:
        checkpoints.edit_json(source / "config.json", architectures=["BertForTokenClassification"])
        peft.get_peft_model(cased, peft.LoraConfig(task_type="TOKEN_CLS")).save_pretrained(tmp_path / "lora")
        source, options = tmp_path / "lora", {"base": source}
    with pytest.raises(BadInput, match=NAMED):
        assert Steps.of(source, **options).exported


@pytest.mark.parametrize(
    ("kind", "name", "shape"),
    [
        ("tagger", "crf.transitions", (3, 3)),
        ("classifier", "temperature", ()),
        ("tagger", "pooler.dense.weight", (32, 32)),
        ("classifier", "attention_pooler.query.weight", (1, 32)),
        ("classifier", "bert.encoder.layer.1.output.LayerNorm.weight", (32,)),
        ("classifier", "qa_outputs.weight", (2, 32)),
        ("sentence_encoder", "projection.weight", (8, 32)),
        ("windowed_writer", "model.soft_prompt", (4, 32)),
        ("image_classifier", "neck.weight", (16, 16)),
        ("transcriber", "layer_weights", (2,)),
    ],
)
def test_any_other_trained_weight_is_named(kind, name, shape, copy_of):
    add_weights((folder := copy_of(kind)) / "model.safetensors", {name: torch.ones(shape)})
    with pytest.raises(BadInput, match=f"no place: {name}"):
        assert Steps.of(folder).exported


def test_a_pooler_a_pretraining_head_and_buffers_are_harmless(copy_of, tiny, load):
    pretrained = hf.BertForPreTraining(checkpoints.bert_config()).state_dict()
    spare = {name: it.clone() for name, it in pretrained.items() if name.startswith(("cls.", "bert.pooler"))}
    spare |= {"steps": torch.tensor(7), "class_weights": torch.ones(3), "loss_fct.weight": torch.ones(3)}
    add_weights((folder := copy_of("tagger")) / "model.safetensors", spare)
    load(folder).assert_is(hf.BertForTokenClassification.from_pretrained(tiny("tagger")))


@pytest.mark.parametrize("kind", ["multi_label", "answerer", "mask_filler", "left_padded"])
def test_a_task_may_leave_out_the_head_of_a_stock_class(kind, tiny, load):
    model, _ = load_model(load(tiny(kind), task="feature-extraction").task)
    assert model.base_model is model


def test_a_subclass_without_more_weights_ships_and_is_named(copy_of):
    checkpoints.edit_json(
        (folder := copy_of("tagger")) / "config.json", architectures=["WeightedBertForTokenClassification"]
    )
    assert "saved from WeightedBertForTokenClassification" in " ".join(Steps.of(folder).exported.notes)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (
            lambda state: {f"net.{k}": it for k, it in state.items()} | {"scale": torch.ones(1)},
            "place: scale",
        ),
        (lambda state: state | {"gate": torch.ones(32)}, "no place: gate"),
        (lambda state: {"model": state, "head": nn.Linear(2, 2).state_dict()}, "under 'head'"),
        (lambda state: {"model": state, "scale": nn.Parameter(torch.ones(1))}, "under 'scale'"),
    ],
)
def test_a_state_dict_loses_nothing_beside_the_model(content, named, model, tiny, tmp_path, refusal):
    torch.save(content(model.state_dict()), path := tmp_path / "best.pt")
    message = refusal(path, base=tiny("classifier"))
    assert named in message and "--factory" in message


def test_what_training_saves_beside_the_model_is_harmless(model, tiny, tmp_path, load):
    average = torch.optim.swa_utils.AveragedModel(model).state_dict()
    loss = nn.CrossEntropyLoss(weight=torch.ones(2)).state_dict()
    content = {"model": model.state_dict(), "ema": average, "criterion": loss, "best": {"f1": torch.ones(())}}
    torch.save(content, path := tmp_path / "best.pt")
    load(path, base=tiny("classifier")).assert_is(model)


@pytest.mark.parametrize(
    ("kind", "file", "name", "options"),
    [
        ("scaled_table", "", "model.embed_tokens.extra.weight", {"part": "embeddings"}),
        ("static_encoder", "0_StaticEmbedding", "projection.weight", {}),
    ],
)
def test_a_table_loses_no_weight_of_its_layer(kind, file, name, options, copy_of):
    add_weights((folder := copy_of(kind)) / file / "model.safetensors", {name: torch.ones(2, 32)})
    with pytest.raises(BadInput, match=f"{name}.*--factory"):
        assert Steps.of(folder, **options).exported


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("google-bert/bert-base-uncased", None),
        ("google-bert/bert-base-uncased", "feature-extraction"),
        ("FacebookAI/roberta-base", "feature-extraction"),
        ("distilbert/distilbert-base-uncased", "feature-extraction"),
        ("dslim/bert-base-NER", None),
        ("sentence-transformers/all-mpnet-base-v2", None),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", None),
        ("openai-community/gpt2", None),
        ("distilbert/distilgpt2", "feature-extraction"),
        ("google-t5/t5-small", None),
        ("google/flan-t5-small", None),
        ("openai/whisper-tiny", None),
        ("facebook/wav2vec2-base-960h", None),
        pytest.param("facebook/detr-resnet-50", None, marks=NEEDS_TIMM),
        pytest.param("timm/resnet18.a1_in1k", None, marks=NEEDS_TIMM),
        pytest.param("timm/resnet18.a1_in1k", "image-feature-extraction", marks=NEEDS_TIMM),
        ("facebook/dinov2-small", None),
        ("microsoft/resnet-50", "image-feature-extraction"),
    ],
)
def test_the_leftovers_of_well_known_checkpoints_are_harmless(name, task, load):
    assert load_model(load(name, task=task).task)
