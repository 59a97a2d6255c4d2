"""A release takes all that its checkpoint takes. How far the gate tested is another fact."""

import json

import numpy as np
import pytest
import tokenizers
import torch
import transformers as hf

from onnxship.gate.cases import read_case
from onnxship.runtimes.onnx_runtime import Session
from support import checkpoints
from support.checkpoints import ENDS, MEAN, SMALL, VOCABULARY, edit_json
from support.steps import Steps, task_of

LONG = "the train " * 2500 + "two dogs"
ROTARY = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}, "max_position_embeddings": 4096}
DYNAMIC = ROTARY | {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}}


def shipped(folder, target, **options):
    """The tokenizer's files, as the export completes them."""
    target.mkdir()
    for path in folder.glob("*.json"):
        (target / path.name).write_bytes(path.read_bytes())
    task_of(folder, **options).save_files(target)
    return hf.AutoTokenizer.from_pretrained(target), tokenizers.Tokenizer.from_file(
        str(target / "tokenizer.json")
    )


@pytest.mark.parametrize(
    ("kind", "config", "stated", "options", "taken", "tested"),
    [
        ("classifier", {"max_position_embeddings": 8192}, None, {}, 8192, 2048),
        ("classifier", {}, 8192, {}, 64, 64),
        ("classifier", {"max_position_embeddings": 8192}, 512, {}, 512, 512),
        ("classifier", {"max_position_embeddings": 8192}, None, {"max_length": 4096}, 4096, 4096),
        ("classifier", {"max_position_embeddings": 8192}, None, {"target": "android"}, 128, 128),
        ("left_padded", ROTARY, None, {}, 4096, 2048),
        ("left_padded", ROTARY, 16384, {}, 16384, 2048),
        ("left_padded", DYNAMIC, 16384, {}, 4096, 2048),
        ("windowed_writer", {"max_position_embeddings": 131072}, 131072, {}, 131072, 1024),
        ("classifier", {"text_config": {"max_seq_len": 48}}, None, {}, 48, 48),
        ("translator", {}, None, {}, None, 64),
        ("translator", {}, 512, {}, 512, 64),
    ],
)
def test_what_is_taken_and_what_is_tested(kind, config, stated, options, taken, tested, copy_of):
    edit_json((folder := copy_of(kind)) / "config.json", **config)
    edit_json(folder / "tokenizer_config.json", model_max_length=stated or 1e30)
    task = task_of(folder, **options)
    assert (task.reader.max_length, task.reader.tested_length) == (
        taken,
        tested,
    ) and task.reader.lengths.longest <= tested


@pytest.mark.parametrize("kind", ["windowed_writer", "translator"])
def test_a_prompt_keeps_its_end(kind, copy_of, tmp_path):
    edit_json((folder := copy_of(kind)) / "config.json", max_position_embeddings=8192, n_positions=8192)
    left_by_training = {"direction": "Right", "strategy": "LongestFirst", "stride": 0, "max_length": 16}
    edit_json(folder / "tokenizer.json", truncation=left_by_training)
    whole = checkpoints.tokenizer()(LONG).input_ids

    usual, fast = shipped(folder, tmp_path / "usual")
    _, asked = shipped(folder, tmp_path / "asked", max_length=32)

    assert usual(LONG, truncation=True).input_ids == fast.encode(LONG).ids == whole and not fast.truncation
    assert len(asked.encode(LONG).ids) == 32


def test_a_text_is_cut_on_the_checkpoints_side(copy_of, tmp_path):
    edit_json((folder := copy_of("classifier")) / "tokenizer_config.json", truncation_side="left")
    expected = hf.AutoTokenizer.from_pretrained(folder)(LONG, truncation=True, max_length=64).input_ids
    usual, fast = shipped(folder, tmp_path / "out")
    assert usual(LONG, truncation=True).input_ids == fast.encode(LONG).ids == expected


def test_an_embedder_reads_all_of_a_long_text_and_says_how_far_it_was_tested(tmp_path):
    checkpoints.save_sentence_modules(folder := tmp_path / "long", {"Pooling": MEAN})
    config = checkpoints.bert_config()
    config.max_position_embeddings = 8192
    checkpoints.save_text(model := hf.BertModel(config), folder, model_max_length=512)
    edit_json(folder / "sentence_bert_config.json", max_seq_length=8192)
    steps = Steps.of(folder, variants="fp32", out=tmp_path / "out")

    release = steps.release()

    text = "the train " * 1100
    inputs = hf.AutoTokenizer.from_pretrained(release.folder)(text, truncation=True, return_tensors="np")
    with torch.no_grad():
        expected = model(**checkpoints.tokenizer()(text, return_tensors="pt"))[0].mean(dim=1)
    vector = Session(release.recommended, 1)(dict(inputs))["sentence_embedding"]
    np.testing.assert_allclose(vector, expected, atol=1e-4)
    manifest = release.manifest
    assert (manifest.max_length, manifest.tested_length, manifest.metadata["max_length"]) == (
        8192,
        2048,
        "8192",
    )
    assert json.loads((release.folder / "sentence_bert_config.json").read_text())["max_seq_length"] == 8192
    assert "up to 8,192 tokens. The gate tested up to 2,048" in (release.folder / "README.md").read_text()
    (longest,) = steps.exported.cases("model").paths("longest")
    assert read_case(longest).inputs["input_ids"].shape[1] == 2048


def test_a_graph_changes_its_rotary_scale_beyond_the_tested_length_as_pytorch_does(tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [9.0] * 8, "original_max_position_embeddings": 32}
    rotary = {"rope_type": "longrope", "rope_theta": 100.0, **factors}
    config = hf.LlamaConfig(
        vocab_size=len(VOCABULARY), max_position_embeddings=128, rope_parameters=rotary, **SMALL, **ENDS
    )
    checkpoints.save_text(model := hf.LlamaModel(config), tmp_path)
    session = Session(Steps.of(tmp_path, max_length=16).optimized.plain("model"), 1)
    for length in (20, 60):
        ids = np.arange(5, 5 + length)[None]
        with torch.no_grad():
            expected = model(torch.tensor(ids))[0]
        given = session({"input_ids": ids, "attention_mask": np.ones_like(ids)})["last_hidden_state"]
        np.testing.assert_allclose(given, expected, atol=1e-4)


def test_sentence_transformers_cuts_at_the_configs_positions_unless_it_is_told_otherwise(copy_of):
    edit_json((folder := copy_of("sentence_encoder")) / "config.json", **ROTARY)
    edit_json(folder / "tokenizer_config.json", model_max_length=16384)
    edit_json(folder / "sentence_bert_config.json", max_seq_length=None)
    assert task_of(folder).reader.max_length == 4096
