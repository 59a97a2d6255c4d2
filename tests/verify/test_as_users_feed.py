"""Faults that are small enough to pass for rounding, and show only in one way of feeding the file."""

import shutil

import numpy as np
import onnx
import pytest

from onnxship.core.errors import GateRefused
from onnxship.gate.budget import Budget
from onnxship.gate.cases import read_case
from onnxship.gate.judge import judge
from onnxship.pipelines.readers.sound import quiet_and_noisy
from onnxship.runtimes.onnx_runtime import Session
from support.damage import above, damage_input, damage_output, reversed_along
from support.steps import Steps

INT8 = "onnx/model_quantized.onnx"
# It leaves a cosine near 0.98 and a relative error near 20%.
TILTED_IF = f"""{reversed_along(-1).replace("bad", "other")}  share = Constant<value_float=0.2>()
    tilt = Mul(other, share)  tilted = Add(good, tilt)  bad = Where(when, tilted, good)"""
WHERE = {"in batches": above("rows", 1), "at full length": above("length", 40)}


def damaged(steps, folder, edits):
    """The steps with edited candidates. `edits` has a function for each file."""
    shutil.copytree(steps.candidates.folder, folder)
    for file, edit in edits.items():
        edit(model := onnx.load(folder / file))
        onnx.save(model, folder / file)
    steps.candidates = steps.candidates.model_copy(update={"folder": folder, "digest": str(folder)})
    return steps


def tilt(when):
    return lambda model: damage_output(model, "sentence_embedding", f"{when} {TILTED_IF}")


@pytest.mark.parametrize("feeding", WHERE)
def test_a_lossy_file_is_held_to_the_budget(feeding, tiny, tmp_path):
    steps = damaged(Steps.of(tiny("sentence_encoder")), tmp_path / "made", {INT8: tilt(WHERE[feeding])})
    shutil.rmtree(tmp_path / "made/second", ignore_errors=True)
    (candidate,) = steps.candidates.candidates
    steps.candidates.candidates = [candidate.model_copy(update={"later_choices": []})]

    verdict = steps.verdict("int8")

    assert not verdict.passed and verdict.reason.startswith("cosine") and feeding in verdict.reason
    assert {figure.passed for figure in verdict.figures if figure.name == "relative_error"} == {True}


def test_a_speech_file_is_held_to_the_budget_on_clips_that_no_row_is_like(tiny):
    steps = Steps.of(tiny("transcriber"))
    exact, cases = Session(steps.optimized.plain("model"), 1), steps.exported.cases("model")
    measure = steps.exported.pipeline.measures["model"]

    def deaf_once_it_fades(inputs):
        start, *_, end = np.array_split(inputs["input_values"][0], 3)
        fades = len(inputs["input_values"]) == 1 and end.std() < start.std() / 5
        return {"logits": exact(inputs)["logits"] * (-1 if fades else 1)}

    found = judge(deaf_once_it_fades, cases, measure, Budget(measure.limits, {}))

    missed = {it.feeding for it in found.figures if it.name == "word_error" and not it.passed}
    assert missed == {"on quiet and noisy clips"}


def test_such_a_clip_fades_in_two_steps_and_has_noise_20_decibels_below_it():
    tone = np.sin(np.arange(30000, dtype=np.float32))
    restored = quiet_and_noisy(tone) / np.repeat([0.1, 0.01, 0.01], 10000)
    assert (restored - tone).std() / tone.std() == pytest.approx(0.1, rel=0.02)


def test_the_second_choice_ships_if_the_first_misses_and_the_release_says_so(tiny, tmp_path, counted_time):
    steps = Steps.of(tiny("sentence_encoder"), out=tmp_path / "out", search_seconds=299)
    release = damaged(steps, tmp_path / "made", {INT8: tilt(above("rows", 0))}).release()

    verdict = release.manifest.verdicts[1]
    assert verdict.released and verdict.figures[0].value > 0.995
    assert verdict.first_choice.recipe == "dynamic" and verdict.first_choice.reason.startswith("cosine")
    assert sum(trial.second_choice for trial in verdict.recipe.search.trials) == 1
    assert onnx.load(release.folder / INT8).metadata_props
    assert "Two candidates were judged" in (release.folder / "README.md").read_text()


ON_A_GRID = """steps = Constant<value_float=1024.0>()  scaled = Mul(good, steps)  whole = Round(scaled)
    bad = Div(whole, steps)"""
WRONG_OFF_THE_GRID = f"""{ON_A_GRID.replace("bad", "near")}  when = Equal(good, near)
    negated = Neg(good)  bad = Where(when, good, negated)"""
FEW_ROWS = {"max_samples": 24, "threads": 1}
FP32_ENCODER_AND_INT8_DECODER = {"encoder_model_int8": 11, "decoder_model_merged_int8": 5}


def test_files_of_different_variants_are_judged_as_a_set(tiny, tmp_path):
    release = Steps.of(tiny("translator"), out=tmp_path / "out", **FEW_ROWS).release(
        **FP32_ENCODER_AND_INT8_DECODER
    )

    encoder, decoder = release.manifest.graphs
    assert encoder.recommended == "onnx/encoder_model.onnx" and "quantized" in decoder.recommended
    assert decoder.together[0].name == "perplexity_rise" and all(it.passed for it in decoder.together)
    assert "pass together" in (release.folder / "README.md").read_text()


@pytest.fixture
def matched_pair(tiny, tmp_path, monkeypatch):
    """Steps whose int8 decoder works only behind the int8 encoder. Its test vectors would show that first."""
    monkeypatch.setattr("onnxship.verify.vectors.VectorCheck.run", lambda *given: [])
    edits = {
        "onnx/encoder_model_quantized.onnx": lambda it: damage_output(it, "last_hidden_state", ON_A_GRID),
        "onnx/decoder_model_merged_quantized.onnx": lambda it: damage_input(
            it, "encoder_hidden_states", WRONG_OFF_THE_GRID
        ),
    }
    return damaged(Steps.of(tiny("translator"), out=tmp_path / "out", **FEW_ROWS), tmp_path / "made", edits)


def test_a_set_that_fails_together_is_not_recommended(matched_pair):
    manifest = matched_pair.release(**FP32_ENCODER_AND_INT8_DECODER).manifest
    assert all(verdict.released for verdict in manifest.verdicts)
    assert manifest.recommended_files == ["onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"]


def test_without_a_set_that_passes_nothing_is_released(matched_pair, tmp_path):
    _, int8_encoder, fp32_decoder, _ = matched_pair.verified.verdicts
    int8_encoder.released = fp32_decoder.released = False
    with pytest.raises(GateRefused, match="No set of the released files passes"):
        matched_pair.release()
    assert not (tmp_path / "out").exists()


def test_a_classifiers_long_inputs_are_each_joined_from_rows_of_one_class(tiny):
    steps = Steps.of(tiny("classifier"))
    cases, words = steps.exported.cases("model"), {}
    for case in map(read_case, cases.paths("held-out")):
        words.setdefault(case.expected["logits"].argmax(), set()).update(case.inputs["input_ids"].ravel())
    long = [set(read_case(path).inputs["input_ids"].ravel()) for path in cases.paths("held-out-long")]

    assert len(words) > 1 and len(long) > 1
    assert all(any(tokens <= own for own in words.values()) for tokens in long)
