"""On every ONNX Runtime from 1.17 on, a default file is right on a ragged batch or does not load."""

import functools

import pytest
import transformers as hf

from onnxship.core.errors import BadInput
from onnxship.gate.judge import distance_on
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.versions import installed_release
from onnxship.verify.oldest import SKIP_VARIABLE
from onnxship.verify.spot_check import spot_check
from support import checkpoints
from support.steps import Steps

pytestmark = pytest.mark.slow
RELEASES = [*(f"1.{minor}" for minor in range(17, installed_release() + 1)), "1.20.1"]
KINDS = ("classifier", "sentence_encoder", "transcriber", "writer", "translator")
# Tiny random models have close calls, and the files only have to ship.
LOOSE = {"transcriber": {"word_error": 1}, "translator": {"agreement": 0.5}}


@pytest.fixture(scope="module")
def shipped(tiny, tmp_path_factory):
    """A Llama's attention is fused, unlike that of a decoder whose heads share their keys."""

    @functools.cache
    def steps(kind):
        if kind != "writer":
            return Steps.of(tiny(kind), variants="fp32,int8", budget=LOOSE.get(kind, {}))
        sizes = checkpoints.SMALL | {"vocab_size": len(checkpoints.VOCABULARY), "max_position_embeddings": 64}
        folder = tmp_path_factory.mktemp(kind)
        checkpoints.save_text(hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, **checkpoints.ENDS)), folder)
        return Steps.of(folder, variants="fp32,int8")

    return steps


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_default_file_is_right_or_does_not_load(kind, release, shipped, counted_time, monkeypatch):
    monkeypatch.delenv(SKIP_VARIABLE)
    try:
        (runner := OldRuntime(release, threads=1)).fetch()
    except BadInput as error:
        pytest.skip(str(error))
    assert runner.describe().version.startswith(release)
    steps, here = shipped(kind), OnnxRuntime(threads=1)

    for verdict in steps.verified.verdicts:
        path, oldest = steps.verified.folder / verdict.file, verdict.oldest_runtime
        assert oldest.outcome in ("passed", "unproven")
        assert verdict.variant == "fp32" or kind == "translator" or "fused attention" in verdict.recipe.passes
        try:
            there = runner.open(path)
        except RuntimeError:
            assert int(release.split(".")[1]) < int(oldest.release.split(".")[1])
            continue
        there, usual = (
            steps.exported.pipeline.answering(
                verdict.graph, model, lambda graph: here.open(steps.optimized.plain(graph))
            )
            for model in (there, here.open(path))
        )
        ragged = steps.exported.cases(verdict.graph).paths("ragged")
        here_too = distance_on(usual, ragged) if verdict.variant == "int8" else None
        found = spot_check(distance_on(there, ragged), here_too, verdict.figures)
        assert ragged and found.reason is None, verdict.file
