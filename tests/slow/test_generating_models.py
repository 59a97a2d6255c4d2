"""Real models that generate. EVALUATION_DATA names the folder of sets; see docs/development.md."""

import os
from collections import Counter

import pytest

from support.evaluation import GENERATING
from support.steps import Steps, run_card_example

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
    assert len(run_card_example(release.folder)["tokens"]) > 3
