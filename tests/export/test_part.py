import json

import numpy as np
import onnx
import pytest
import torch
import transformers
from safetensors.torch import load_file

from onnxship.checkpoint.embedding_layer import EmbeddingLayer
from onnxship.core.errors import BadInput
from onnxship.runtimes.onnx_runtime import Session
from support import checkpoints
from support.steps import Steps, run_card_example

IDS = torch.arange(2500)[None]


def embedded(folder):
    steps = Steps.of(folder, part="embeddings")
    return EmbeddingLayer(steps.checkpoint.files, False).filled(steps.checkpoint.weights)(IDS)


def test_the_table_is_scaled_verified_row_by_row_and_described(tiny, tmp_path):
    folder = tiny("scaled_table")
    release = Steps.of(folder, part="embeddings", metadata=["role=a=b"], out=tmp_path / "out").release()

    layer = transformers.AutoModelForCausalLM.from_pretrained(folder).get_input_embeddings()
    fp32, int8 = release.manifest.verdicts
    given = Session(release.folder / fp32.file, 1)({"input_ids": IDS.numpy()})["embeddings"]
    np.testing.assert_array_equal(given, layer(IDS).detach())
    assert not np.allclose(given[0], layer.weight.detach())

    rounded = Session(release.folder / int8.file, 1)({"input_ids": IDS.numpy()})["embeddings"]
    figures = {figure.name: figure for figure in int8.figures}
    assert figures["table_rms_error"].count == 2500
    assert figures["table_rms_error"].value == pytest.approx(
        np.linalg.norm(rounded - given) / np.linalg.norm(given), 1e-3
    )
    assert figures["max_absolute_error"].value == pytest.approx(np.abs(rounded - given).max())
    assert figures["mean_absolute_error"].value == pytest.approx(np.abs(rounded - given).mean(), 1e-3)
    assert figures["mean_relative_error"].value < figures["max_relative_error"].value < 0.02
    for verdict in (fp32, int8):
        stored = {entry.key: entry.value for entry in onnx.load(release.folder / verdict.file).metadata_props}
        assert (
            stored.items()
            >= {"role": "a=b", "vocab_size": "2500", "hidden_size": "32", "source": "scaled_table"}.items()
        )
    assert run_card_example(release.folder)["outputs"]["embeddings"].shape == (1, 4, 32)


def test_of_a_sharded_checkpoint_only_the_tables_shard_is_needed(tmp_path):
    model = checkpoints.scaled_table(tmp_path, max_shard_size="50KB")
    places = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    others = set(places.values()) - {places["model.embed_tokens.weight"]}
    for shard in others:
        (tmp_path / shard).write_bytes(b"never read")
    assert others and torch.equal(embedded(tmp_path), model.get_input_embeddings()(IDS))


@pytest.mark.parametrize("name", ["model.embed_tokens.weight", "embed_tokens.weight", "lm_head.weight"])
def test_a_bin_file_may_hold_the_table_under_any_of_its_names(name, tiny, copy_of):
    weights = (folder := copy_of("scaled_table")) / "model.safetensors"
    torch.save({name: load_file(weights)["model.embed_tokens.weight"]}, folder / "pytorch_model.bin")
    weights.unlink()
    assert torch.equal(embedded(folder), embedded(tiny("scaled_table")))


def test_a_checkpoint_without_the_table_is_refused(copy_of):
    (folder := copy_of("scaled_table")).joinpath("model.safetensors").unlink()
    torch.save({"model.norm.weight": torch.ones(32)}, folder / "pytorch_model.bin")
    with pytest.raises(BadInput, match=r"no weight model\.embed_tokens\.weight"):
        embedded(folder)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"part": "head"}, "'head' for part: it should be 'embeddings'"),
        ({"part": "embeddings", "data": "rows.jsonl"}, "takes no --data"),
        ({"part": "embeddings", "factory": "a.py:b"}, "cannot be used together"),
    ],
)
def test_bad_options(options, cause, tiny):
    with pytest.raises(BadInput, match=cause):
        Steps.of(tiny("scaled_table"), **options).checkpoint  # noqa: B018
