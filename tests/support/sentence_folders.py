"""Tiny sentence-transformers checkpoints whose answers depend on more than the encoder's weights."""

import json

import torch
import transformers as hf
from safetensors.torch import save_file

from support import checkpoints
from support.checkpoints import DENSE, MEAN, VOCABULARY, edit_json, lively
from support.steps import run_card_example

TEXT, QUERY = "The train from Lisbon was wonderful.", "When does the train leave?"
PASSAGE = "The train to Lisbon leaves at noon."
LONG = "Two dogs are running across a snowy field. " * 9
TEMPLATE = (
    "{% for turn in messages %}"
    "{{ {'system': 'a', 'user': 'the', 'query': 'two', 'document': 'dogs'}[turn.role] }}"
    " : {{ turn.content }} [SEP] {% endfor %}{% if add_generation_prompt %}film was [CLS]{% endif %}"
)


def card_on(release, text=None):
    """The variables of the card's example, with `text` in the place of its own text or passage."""
    return run_card_example(release.folder, replacing=[(it, text or it) for it in (TEXT, PASSAGE)])


def _with_modules(folder, modules, **settings):
    """`modules` follow the encoder, and each is a kind, its config, and a torch module with its weights."""
    entries = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config, weights) in enumerate(modules, start=1):
        (path := folder / f"{number}_{kind}").mkdir()
        (path / "config.json").write_text(json.dumps(config))
        if weights:
            save_file(lively(torch.nn.ModuleDict(weights)).state_dict(), path / "model.safetensors")
        package = "cross_encoder.modules" if kind == "LogitScore" else "models"
        entry = {"idx": number, "name": str(number), "path": path.name}
        entries.append(entry | {"type": f"sentence_transformers.{package}.{kind}"})
    (folder / "modules.json").write_text(json.dumps(entries))
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))


def _with_chat(folder, output, name, **settings):
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    call = {"method": "forward", "method_output_name": output}
    config = {
        "modality_config": {"text": call, "message": call | {"format": "flat"}},
        "module_output_name": name,
        "processing_kwargs": {"chat_template": {"add_generation_prompt": True}, "text": {"max_length": 40}},
    }
    (folder / "sentence_bert_config.json").write_text(json.dumps(config | settings))


def chatting_encoder(folder):
    checkpoints.encoder(folder)
    pooling = ("Pooling", {"embedding_dimension": 32, "pooling_mode": "lasttoken"}, None)
    _with_modules(folder, [pooling], prompts={"query": "the train"}, default_prompt_name="query")
    _with_chat(folder, "last_hidden_state", "token_embeddings")


def bare_encoder(folder):
    """It adds no special tokens, and keeps the last 20 tokens of a text."""
    checkpoints.save_sentence_modules(folder, {"Pooling": MEAN})
    edit_json(
        folder / "sentence_bert_config.json",
        processing_kwargs={"text": {"add_special_tokens": False, "max_length": 20}},
        processor_kwargs={"truncation_side": "left"},
    )


def lowering_encoder(folder):
    """Its tokenizer keeps the case, and knows only words in lower case. The config has an older name."""
    checkpoints.save_sentence_modules(folder, {"Pooling": MEAN})
    checkpoints.tokenizer(do_lower_case=False).save_pretrained(folder)
    edit_json(config := folder / "sentence_bert_config.json", do_lower_case=True)
    config.rename(folder / "sentence_distilbert_config.json")


def chained_reranker(folder):
    checkpoints.encoder(folder)
    last = {"in_features": 16, "out_features": 1, "module_output_name": "scores"}
    modules = [
        ("Pooling", {"embedding_dimension": 32, "pooling_mode": "cls"}, None),
        ("Dense", DENSE, {"linear": torch.nn.Linear(32, 16)}),
        ("LayerNorm", {"dimension": 16}, {"norm": torch.nn.LayerNorm(16)}),
        ("Dense", last | {"activation_function": "torch.nn.Identity"}, {"linear": torch.nn.Linear(16, 1)}),
    ]
    _with_modules(folder, modules, model_type="CrossEncoder")
    (folder / "sentence_bert_config.json").write_text(json.dumps({"transformer_task": "feature-extraction"}))


def asking_reranker(folder):
    """A language model, which scores a pair by two of the tokens that may follow it."""
    config = hf.LlamaConfig(vocab_size=len(VOCABULARY), max_position_embeddings=64, **checkpoints.SMALL)
    checkpoints.save_text(
        hf.LlamaForCausalLM(config), folder, model_input_names=["input_ids", "attention_mask"]
    )
    score = ("LogitScore", {"true_token_id": 20, "false_token_id": 30}, None)
    _with_modules(folder, [score], model_type="CrossEncoder", activation_fn="torch.nn.Identity")
    _with_chat(folder, "logits", "causal_logits", transformer_task="text-generation")


def prompted_reranker(folder):
    checkpoints.save_text(hf.BertForSequenceClassification(checkpoints.bert_config(["score"])), folder)
    _with_modules(
        folder, [], model_type="CrossEncoder", prompts={"a": "the film : "}, default_prompt_name="a"
    )
    config = {"transformer_task": "sequence-classification", "max_seq_length": 32}
    (folder / "sentence_bert_config.json").write_text(json.dumps(config))


KINDS = (
    chatting_encoder,
    bare_encoder,
    lowering_encoder,
    chained_reranker,
    asking_reranker,
    prompted_reranker,
)
