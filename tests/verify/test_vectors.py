"""The test vectors can fail: in the gate, and in `onnxship verify`."""

import re
import shutil

import numpy as np
import onnx
import pytest

from onnxship.core.errors import GateRefused
from onnxship.publish.recheck import recheck
from onnxship.quantize.record import Candidate
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.verify.record import VerifySettings
from onnxship.verify.vectors import check_vectors, read_vectors, vectors_of
from onnxship.verify.verifier import Verifier
from support.checkpoints import WORDS
from support.damage import NEGATED_IF, above, damage_output
from support.factories import factory_steps
from support.steps import Steps, write_rows

NAN_IF = "nothing = Sub(good, good)  nan = Div(nothing, nothing)  bad = Where(when, nan, good)"
ON_THE_VECTOR = (
    """total = ReduceSum<keepdims=0>(given)  own = Constant<value_int={}>()  when = Equal(total, own)"""
)


@pytest.fixture(scope="module")
def short_rows(tiny, tmp_path_factory):
    """The ids of these rows have far lower sums than those of the test vectors."""
    rows = [{"text": f"{first} {second}"} for first in WORDS[:6] for second in WORDS[:6]]
    return Steps.of(
        tiny("sentence_encoder"), data=write_rows(tmp_path_factory.mktemp("rows") / "a.jsonl", rows)
    )


@pytest.mark.parametrize("variant", ["fp32", "int8"])
@pytest.mark.parametrize(
    ("damage", "reason"), [(NAN_IF, "on a test vector, .* NaN"), (NEGATED_IF, "^vector_error")]
)
def test_a_file_that_is_wrong_only_on_a_test_vector_fails(short_rows, tmp_path, variant, damage, reason):
    candidate, exported = Candidate(graph="model", variant=variant), short_rows.exported
    staged = shutil.copytree(short_rows.verified.folder, tmp_path / "staged")
    total = sum(vectors_of("model", exported.cases("model"))[0].inputs["input_ids"].values)
    damage_output(
        model := onnx.load(staged / candidate.file),
        "sentence_embedding",
        f"{ON_THE_VECTOR.format(total)} {damage}",
    )
    onnx.save(model, staged / candidate.file)

    verdict = Verifier(exported, staged, VerifySettings.of(short_rows.settings)).verdict(candidate)

    assert verdict.outcome == "failed" and re.search(reason, verdict.reason)


def test_no_tolerance_is_wider_than_the_limit_that_the_file_met(tiny):
    steps = Steps.of(tiny("sentence_encoder"), variants="fp32,fp16")
    (met,) = (
        it
        for it in steps.verdict("fp16").figures
        if (it.name, it.output) == ("vector_error", "sentence_embedding")
    )
    limit = 2 * max(it.value for it in steps.verdict("fp16").figures if it.name == "vector_error")
    tight = Steps.of(tiny("sentence_encoder"), variants="fp32,fp16", budget={"vector_error": limit})

    def tolerances(steps):
        files = read_vectors((steps.verified.folder / "test_vectors.json").read_bytes()).tolerances["model"]
        return files["onnx/model_fp16.onnx"]["sentence_embedding"]

    assert met.at_most == 0.5 and tolerances(tight) <= limit < tolerances(steps)
    assert check_vectors(tight.verified.folder, OnnxRuntime(1)) == []


@pytest.mark.parametrize(
    ("kind", "file", "output"),
    [
        ("sentence_encoder", "model", "sentence_embedding"),
        ("phoneme_transcriber", "model", "logits"),
        ("windowed_writer", "model", "logits"),
        ("translator", "encoder_model", "last_hidden_state"),
    ],
)
def test_a_ragged_batch_shows_a_file_that_is_wrong_only_in_batches(tiny, tmp_path, kind, file, output):
    shared = {"max_samples": 24, "threads": 1} if kind == "translator" else {}
    folder = shutil.copytree(
        Steps.of(tiny(kind), variants="fp32", **shared).verified.folder, tmp_path / "release"
    )
    vectors = read_vectors((folder / "test_vectors.json").read_bytes()).vectors
    masks = [it.inputs["attention_mask"].as_input() for it in vectors if it.graph == file]
    assert any(len(mask) > 1 and len(np.unique(mask.sum(axis=1))) > 1 for mask in masks)
    assert check_vectors(folder, OnnxRuntime(1)) == []

    damage_output(
        model := onnx.load(folder / f"onnx/{file}.onnx"), output, f"{above('rows', 1)} {NEGATED_IF}"
    )
    onnx.save(model, folder / f"onnx/{file}.onnx")

    assert f"from PyTorch in {output}" in check_vectors(folder, OnnxRuntime(1))[0]


def test_a_release_without_vectors_is_not_called_sound(tmp_path):
    picky = """
        class Picky(Net):
            def forward(self, x, scale):
                return self.layer(x) * scale / scale  # A made-up scale is zero.

        def scaled():
            return [row | {"scale": torch.tensor([2])} for row in rows()]
    """
    steps = factory_steps(tmp_path, "[graph(module=Picky(), samples=scaled())]", picky, variants="fp32")
    with pytest.raises(GateRefused, match=r"net\.onnx has no test vector .* --share-rows"):
        recheck(str(steps.release().folder), None)


def test_made_up_inputs_refuse_no_right_file(tmp_path):
    """They tie all scores, and the ids have more digits than a float. The samples are far smaller than 1."""
    ranker = """
        class Ranker(Net):
            def forward(self, x, items):
                return self.layer(x), items.float().topk(2).indices + 123_456_783

        def quiet():
            return [{"x": row["x"] / 100, "items": torch.randperm(9)} for row in rows()]
    """
    returned = '[graph(module=Ranker(), samples=quiet(), outputs=["y", "best"])]'
    folder = factory_steps(tmp_path, returned, ranker, variants="fp32").verified.folder

    (vector,) = read_vectors((folder / "test_vectors.json").read_bytes()).vectors
    assert np.abs(vector.inputs["x"].values).max() < 0.05 and check_vectors(folder, OnnxRuntime(1)) == []
    assert vector.expected["best"].values == [None, None], "no place is expected of scores that are tied"
