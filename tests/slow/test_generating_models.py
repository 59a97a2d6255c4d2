"""Real models that generate. EVALUATION_DATA names the folder of sets; see docs/development.md."""

import os
from collections import Counter

import pytest

from onnxship.export.generation.batches import speech_batches
from onnxship.export.generation.loaded import GeneratingModel
from onnxship.pipelines.selection import select_samples
from support.evaluation import GENERATING
from support.speech import assert_speech_modes_as
from support.steps import Steps, run_card_example, task_of

DATA = os.environ.get("EVALUATION_DATA")
pytestmark = pytest.mark.slow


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
    assert any(run_card_example(release.folder)["answer"].values())


@pytest.mark.skipif(not DATA, reason="EVALUATION_DATA is not set")
def test_a_real_whispers_modes_give_what_transformers_does(tmp_path):
    whisper = GENERATING["whisper"]
    steps = Steps.of(whisper.repo, **whisper.options(DATA, tmp_path) | {"max_samples": 8})
    task = task_of(steps.checkpoint.folder, steps.settings)
    loaded = GeneratingModel(task, selection := select_samples(task))

    batches = [it for it in speech_batches(loaded, selection.held_out) if it.group != "timestamps"]

    assert_speech_modes_as(
        loaded.model, [(it.inputs, it.answer) for it in batches], task.head.most_new_tokens
    )
