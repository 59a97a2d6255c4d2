"""Small state-space models and hybrids, whose caches hold states of a fixed size."""

from itertools import islice

import numpy as np
import pytest

from onnxship.predict.decoding import Stream
from onnxship.runtimes.onnx_runtime import OnnxRuntime, Session
from onnxship.verify.vectors import check_vectors
from support import checkpoints
from support.checkpoints import WITH_STATES
from support.steps import Steps, assert_card_generates_as

TEXTS = ["the train from lisbon was dull and the train was late " * 3, "dull", "the train from lisbon"]
NAMES = {
    "mamba": ["past_conv.0", "past_ssm.0", "past_conv.1", "past_ssm.1"],
    "lfm2": ["past_conv.0", "past_key_values.1.key", "past_key_values.1.value"],
    "qwen3_next": ["past_conv.0", "past_recurrent.0", "past_key_values.1.key", "past_key_values.1.value"],
    "falcon_h1": [
        name.format(layer)
        for layer in (0, 1)
        for name in ("past_key_values.{}.key", "past_key_values.{}.value", "past_conv.{}", "past_ssm.{}")
    ],
}
NAMES |= {"mamba2": NAMES["mamba"], "qwen3_5_text": NAMES["qwen3_next"]}


@pytest.mark.parametrize(
    "kind",
    [kind if kind == "falcon_h1" else pytest.param(kind, marks=pytest.mark.slow) for kind in WITH_STATES],
)
def test_a_model_with_states_gives_pytorchs_greedy_tokens(kind, tmp_path, counted_time):
    model = checkpoints.with_states(kind, tmp_path / kind)
    steps = Steps.of(tmp_path / kind, out=tmp_path / "out", max_samples=8, max_length=64, threads=1)
    release, decoding = steps.release(), steps.exported.pipeline.decoding

    inputs = [tensor.name for tensor in release.manifest.graphs[0].inputs]
    assert [name for name in inputs if name.startswith("past_")] == NAMES[kind]
    assert (
        check_vectors(release.folder, OnnxRuntime(1)) == []
        and steps.verdict("int8").figures[0].name == "perplexity_rise"
    )
    assert_card_generates_as(model, steps)

    batch = checkpoints.tokenizer(padding_side="left")(
        TEXTS, padding=True, return_token_type_ids=False, return_tensors="pt"
    )
    model.generation_config.eos_token_id = None
    expected = model.generate(**batch, max_new_tokens=12, do_sample=False)[:, -12:]
    stream = Stream(Session(release.folder / "onnx/model.onnx", 1), decoding, {})
    tokens = decoding.greedy(stream, batch["input_ids"].numpy(), batch["attention_mask"].numpy())
    given = np.stack(list(islice(tokens, 12)), axis=1)
    assert given.tolist() == expected.tolist() and len(np.unique(given)) > 3
