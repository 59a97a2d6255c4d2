"""The sweep: every type of model ships in fp32 and answers as transformers does, or is refused clearly."""

import json

import numpy as np
import pytest
import torch
from transformers import CONFIG_MAPPING

from onnxship.core.errors import BadInput, ExportFailed
from onnxship.export.whole_model import FixedNoise
from onnxship.gate.cases import read_case
from support.consumers import run
from support.model_types import MARK, MORE_TASKS, PAGE, REFUSED, TASKS, build, listing
from support.steps import Steps, assert_card_generates_as, run_card_example

pytestmark = pytest.mark.slow
OPTIMUMS_TYPES = """\
import json, optimum.exporters.onnx.model_configs
from optimum.exporters.tasks import TasksManager
print(json.dumps(list(TasksManager._LIBRARY_TO_SUPPORTED_MODEL_TYPES["transformers"])))"""
OTHER_SIZES = {
    "longt5-in-short-blocks": ("longt5", {"local_radius": 4}),
    "longt5-in-long-blocks": ("longt5", {"local_radius": 19}),
    "sew-d-with-odd-frames": ("sew-d", {"conv_stride": (32, 20)}),
}
"""Sizes with which the traced input takes another branch of the model's code."""
SHIPPED = {kind: (kind, {}) for kind in TASKS | MORE_TASKS} | OTHER_SIZES


@pytest.mark.parametrize(("kind", "changes"), SHIPPED.values(), ids=SHIPPED)
@torch.no_grad()
def test_a_type_ships_and_its_card_gives_what_transformers_does(kind, changes, tmp_path):
    model = build(kind, tmp_path / kind, **changes)
    named = {"task": TASKS[kind]} if kind == "gemma3" else {}  # Its language model alone.
    steps = Steps.of(
        tmp_path / kind, out=tmp_path / "out", variants="fp32", max_samples=2, threads=1, **named
    )

    assert steps.verdict("fp32").released and steps.exported.task == (TASKS | MORE_TASKS)[kind]
    assert "answer_agreement" in {it.name for verdict in steps.verified.verdicts for it in verdict.figures}
    if not steps.exported.pipeline.single_call:
        assert_card_generates_as(model, steps)
        return
    card = run_card_example(steps.release().folder)
    inputs = {name: torch.tensor(given) for name, given in card["feed"].items()}
    expected = (FixedNoise(model) if kind in ("vit_mae", "vits") else model)(**inputs)
    for name, output in card["outputs"].items():
        np.testing.assert_allclose(output, expected[name], atol=1e-3 * np.abs(output).max(), err_msg=name)
    assert next(iter(card["outputs"].values())).std() > 0


@torch.no_grad()
def test_a_release_says_that_block_sparse_attention_became_full(tmp_path):
    fresh = build("big_bird", tmp_path / "model", num_hidden_layers=2)  # In one layer, [CLS] sees all.
    exported = Steps.of(tmp_path / "model", variants="fp32", max_samples=2, threads=1).exported
    (case,) = map(read_case, exported.cases("model").paths("longest"))
    inputs = {name: torch.tensor(array) for name, array in case.inputs.items()}

    assert not np.allclose(fresh(**inputs).logits, case.expected["logits"], atol=1e-4)
    fresh.bert.set_attention_type("original_full")
    np.testing.assert_allclose(fresh(**inputs).logits, case.expected["logits"], atol=1e-4)
    assert any("full attention" in note for note in exported.notes)


@pytest.mark.parametrize("kind", REFUSED)
def test_a_type_that_does_not_ship_is_refused_with_the_cause(kind, tmp_path):
    build(kind, tmp_path / kind)
    with pytest.raises((BadInput, ExportFailed), match=REFUSED[kind][1]):
        Steps.of(tmp_path / kind, variants="fp32", max_samples=2).exported  # noqa: B018


def test_the_sweep_has_all_of_optimums_types_and_the_docs_list_them(optimum):
    theirs = json.loads(run(optimum / "python", "-c", OPTIMUMS_TYPES).splitlines()[-1])
    assert {kind for kind in theirs if kind in CONFIG_MAPPING} == {*TASKS, *REFUSED}
    assert len(TASKS) >= 0.95 * (len(TASKS) + len(REFUSED))
    assert PAGE.read_text().split(MARK)[1] == listing()


@pytest.mark.parametrize(
    ("kind", "figure", "unit"),
    [
        ("layoutlm", "agreement", "tokens"),
        ("owlvit", "agreement", "boxes"),
        ("patchtst", "scaled_error", "series"),
        ("sam", "agreement", "pixels"),
        ("vitpose", "agreement", "keypoints"),
        ("vits", "spectral_error", "clips"),
    ],
)
def test_a_tasks_int8_file_is_searched_and_judged_by_its_own_measure(
    kind, figure, unit, tmp_path, counted_time
):
    build(kind, tmp_path / kind)
    int8 = Steps.of(tmp_path / kind, max_samples=8, threads=1).verdict("int8")
    assert any(trial.figure for trial in int8.recipe.search.trials), int8.reason
    assert (int8.figures[0].name, int8.figures[0].unit) == (figure, unit), int8.reason
