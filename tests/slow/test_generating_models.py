"""Real models that generate. EVALUATION_DATA names the folder of sets; see docs/development.md."""

import os
from collections import Counter

import pytest
import soundfile
import transformers

from onnxship.data import builtin
from support.evaluation import GENERATING
from support.steps import Steps, run_card_example

DATA = os.environ.get("EVALUATION_DATA")
pytestmark = pytest.mark.slow
SMOLLM, WHISPER = GENERATING["smollm"].repo, GENERATING["whisper"].repo


@pytest.mark.skipif(not DATA, reason="EVALUATION_DATA is not set")
@pytest.mark.parametrize("model", GENERATING.values(), ids=GENERATING)
def test_a_real_model_ships_quantized(model, tmp_path):
    release = Steps.of(model.repo, out=tmp_path / "out", **model.options(DATA, tmp_path)).release(int8=5)

    sizes = Counter()
    for verdict in release.manifest.verdicts:
        assert verdict.released, verdict.reason
        sizes[verdict.variant] += verdict.size_bytes
    assert ",".join(sizes) == model.variants
    assert sizes["int8"] < sizes["fp32"] / 2 and sizes["q4"] <= sizes["fp32"] / 5
    assert len(run_card_example(release.folder)["tokens"]) > 3


@pytest.mark.parametrize("model", [SMOLLM, WHISPER], ids=["smollm", "whisper"])
def test_transformers_js_gives_pytorchs_text(model, transformers_js, tmp_path):
    release = Steps.of(
        model,
        target="web",
        variants="fp32",
        max_samples=4,
        max_length=None if model == WHISPER else 128,
        out=tmp_path / "out",
    ).release()
    if model == WHISPER:
        sound, rate = soundfile.read(builtin.clips()[0], dtype="float32")
        pipeline, given, options = "automatic-speech-recognition", sound, {"language": "en"}
        expected = transformers.pipeline(pipeline, model)(
            {"raw": sound, "sampling_rate": rate}, generate_kwargs=options | {"num_beams": 1}
        )["text"]
        assert (
            transformers_js(pipeline, release.folder, "fp32", given.tolist(), **options)["text"] == expected
        )
    else:
        chat, options = (
            [{"role": "user", "content": "Name three rivers."}],
            {"max_new_tokens": 24, "do_sample": False},
        )
        expected = transformers.pipeline("text-generation", model, dtype="float32")(chat, **options)
        assert transformers_js("text-generation", release.folder, "fp32", chat, **options) == expected
