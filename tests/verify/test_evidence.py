"""A file is left out unless real, distinct rows prove it, and a limit that the user names binds."""

import json
import re

import numpy as np
import pytest

from onnxship.core.errors import GateRefused
from onnxship.data import builtin
from onnxship.release.pages import no_release_page, verdict_page
from onnxship.release.sentences import remarks
from onnxship.release.summary import in_a_line
from onnxship.release.tables import summary_table, verdict_table
from support.factories import factory_steps
from support.steps import Steps, write_rows

INT8 = "onnx/model_quantized.onnx"


def test_drawn_pictures_prove_no_lossy_file(tiny, tmp_path):
    release = Steps.of(tiny("image_encoder"), out=tmp_path / "out").release(int8=1)

    plain, verdict = release.manifest.verdicts
    assert (plain.outcome, verdict.outcome, verdict.released) == ("passed", "unproven", False)
    assert release.recommended.name == "model.onnx" and not (release.folder / INT8).exists()
    assert "only on made-up samples. About 30 real, distinct rows" in verdict.reason
    assert [it.options for it in verdict.advice] == [{"data": "FILE"}, {"variants": ["fp32", "int8"]}]
    assert "was left out, as unproven" in in_a_line(release.manifest)


@pytest.mark.parametrize(("variants", "recommended"), [("fp32,int8", "onnx/model.onnx"), ("int8", INT8)])
def test_a_named_variant_ships_and_every_view_calls_it_unproven(tiny, tmp_path, variants, recommended):
    release = Steps.of(tiny("image_encoder"), variants=variants, out=tmp_path / "out").release(int8=1)

    stored = json.loads((release.folder / "onnxship.json").read_text())["graphs"][0]["variants"][1]
    assert (stored["outcome"], stored["passed"], stored["released"]) == ("unproven", False, True)
    assert (release.folder / INT8).exists() and release.manifest.recommended == recommended
    assert summary_table(release.manifest)[1]["Gate"] == "unproven" and "Unproven" in in_a_line(
        release.manifest
    )
    pages = [
        verdict_page(release),
        *((release.folder / it).read_text() for it in ("README.md", "report.html")),
    ]
    for page in pages:
        about = [line for line in page.replace("\\", "").splitlines() if "model_quantized" in line]
        assert any("unproven" in line for line in about) and not any("passed" in line for line in about)


def russian(count):
    """To an English tokenizer, these differ only in how many unknown words they have."""
    letters = np.random.default_rng(0).choice(list("абвгдежзиклмн"), (count, 5, 6))
    return [{"text": " ".join(map("".join, words[: 1 + row % 5]))} for row, words in enumerate(letters)]


def test_rows_that_the_model_cannot_tell_apart_count_once(tiny, tmp_path):
    steps = Steps.of(tiny("sentence_encoder"), data=write_rows(tmp_path / "rows.jsonl", russian(300)))

    evidence, verdict = steps.exported.evidence, steps.verdict("int8")

    assert (evidence.rows, evidence.tuning, evidence.held_out) == (300, 0, 5)
    assert "Skipped rows that give the model the same input as another: 295." in steps.exported.notes
    assert verdict.outcome == "unproven" and "only 5 distinct inputs" in verdict.reason
    assert verdict.advice[0].options == {"data": "FILE"}


def test_a_text_tower_is_proven_only_by_its_own_texts(tiny, tmp_path):
    rows = [{"image": f"{row}.png", "text": builtin.sentences()[row % 3]} for row in range(9)]
    for seed, row in enumerate(rows):
        builtin.picture(seed).save(tmp_path / row["image"])
    steps = Steps.of(tiny("clip"), variants="fp32,fp16", data=write_rows(tmp_path / "rows.jsonl", rows))

    joint, text = (it for it in steps.verified.verdicts[:4] if it.variant == "fp16")

    assert {(it.output, it.count) for it in joint.figures if it.name == "cosine"} == {
        ("image_embeds", 7),
        ("text_embeds", 3),
    }
    assert (joint.figures[0].name, text.figures[0].proof.inputs) == ("agreement", 3)
    assert "The graph text_model was checked on 3 distinct inputs of its own." in steps.exported.notes


def test_a_figure_without_a_limit_is_not_shown_as_a_pass(tiny):
    verdict = Steps.of(tiny("sentence_encoder")).verdict("int8")
    gates = {row["Figure"].split()[0]: row["Gate"] for row in verdict_table([verdict])}
    assert (gates["cosine"], gates["batch_drift"]) == ("passed", "not judged")
    assert re.search(r"batch.{1,2}drift of .*, and has no limit", no_release_page("model", [], [verdict]))


def test_a_fall_on_labels_cannot_be_limited_without_labels(tiny):
    steps = Steps.of(tiny("sentence_encoder"), variants="fp32,fp16", budget={"metric_drop": 0})
    with pytest.raises(GateRefused, match=r"metric_drop .* not measurable .*needs rows with labels"):
        steps.verified  # noqa: B018


def test_a_loosened_limit_that_binds_nothing_is_named_and_fails_no_file(tiny, tmp_path):
    steps = Steps.of(
        tiny("sentence_encoder"), variants="fp32,fp16", budget={"metric_drop": 0.05}, out=tmp_path / "out"
    )
    said = remarks(steps.release().manifest)
    assert steps.verdict("fp16").passed
    assert any(
        it.startswith("The limit on metric_drop was not applied to onnx/model_fp16.onnx: it needs")
        for it in said
    )


@pytest.mark.parametrize("name", ["language_agreement", "timestamp_agreement"])
def test_a_limit_on_a_mode_that_the_model_lacks_is_not_ignored(tiny, name):
    budget = {name: 1, "word_error": 1, "mode_word_error": 1}
    steps = Steps.of(tiny("listener"), variants="fp32,fp16", budget=budget, max_samples=24, threads=1)
    with pytest.raises(GateRefused, match=rf"{name} .* not measurable .*this model (detects|gave) no"):
        steps.verified  # noqa: B018


def test_a_limit_on_scores_binds_a_wide_output_once_it_is_named(tmp_path):
    assert "score_error" not in str(factory_steps(tmp_path).verdict("int8").figures)
    verdict = factory_steps(tmp_path, budget={"score_error": 0.0001}).verdict("int8")
    assert verdict.outcome == "failed" and verdict.reason.startswith("score_error of y is 0.")
