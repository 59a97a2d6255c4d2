"""What a sentence-transformers folder does to the answer. A slow test has that library as the oracle."""

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from onnxship.core.errors import BadInput
from onnxship.gate.cases import read_case
from onnxship.runtimes.onnx_runtime import Session
from support.checkpoints import edit_json
from support.steps import Steps, run_card_example

CARD_TEXT = "The train from Lisbon was wonderful."


@torch.no_grad()
def tokens_of(folder, text):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder)
    return model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]


def projected(vectors, module):
    dense = load_file(module / "model.safetensors")
    return torch.tanh(vectors @ dense["linear.weight"].T + dense["linear.bias"])


def test_the_sentence_embedding_is_pooled_projected_and_normalised(tiny):
    folder, texts = tiny("sentence_encoder"), ["dull", "two dogs are running across a snowy field"]
    batch = transformers.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="np")
    steps = Steps.of(folder)

    vectors = Session(steps.optimized.plain("model"), 1)(dict(batch))["sentence_embedding"]

    for vector, text in zip(vectors, texts, strict=True):
        expected = projected(tokens_of(folder, text).mean(dim=0), folder / "2_Dense")
        np.testing.assert_allclose(vector, expected / expected.norm(), atol=1e-5)
    assert steps.exported.max_length == 48


def test_a_projection_of_each_token_is_in_the_graph_and_judged(copy_of, tmp_path):
    """PyLate does not say which tensor its Dense module reads."""
    folder = copy_of("token_encoder")
    edit_json(folder / "1_Dense/config.json", module_input_name=None)
    steps = Steps.of(folder, out=tmp_path / "out")

    outputs = run_card_example(steps.release(fp32=1).folder)["outputs"]

    tokens = tokens_of(folder, CARD_TEXT)
    np.testing.assert_allclose(outputs["last_hidden_state"][0], tokens, atol=1e-4)
    np.testing.assert_allclose(
        outputs["token_embeddings"][0], projected(tokens, folder / "1_Dense"), atol=1e-4
    )
    assert steps.verdict("int8").figures[0].output == "token_embeddings"
    assert "from sentence_transformers" not in (tmp_path / "out/README.md").read_text()


def test_the_default_prompt_and_the_truncated_width_are_in_the_gate_and_the_card(tiny, tmp_path):
    folder = tiny("prompted_encoder")
    steps = Steps.of(folder, variants="fp32", out=tmp_path)

    card = run_card_example(steps.release().folder)

    mean = tokens_of(folder, f"the film : {CARD_TEXT}").mean(dim=0)
    np.testing.assert_allclose(card["outputs"]["sentence_embedding"][0], (mean / mean.norm())[:8], atol=1e-5)
    judged = read_case(steps.exported.cases("model").paths("held-out")[0]).inputs["input_ids"][0]
    assert card["model"].tokenizer.decode(judged.tolist()).startswith("[CLS] the film")


def test_a_setfit_classifier_does_not_ship_as_an_embedder_unless_asked(copy_of):
    folder = copy_of("sentence_encoder")
    (folder / "model_head.pkl").write_text("Not a pickle, so reading it would fail.")

    with pytest.raises(BadInput, match=r"SetFit classifier.*--task feature-extraction"):
        assert Steps.of(folder).checkpoint
    assert Steps.of(folder, task="feature-extraction").checkpoint.folder == folder
