"""Whisper as it is used: with language detection, timestamps, beam search and long audio."""

import pytest
import torch
import transformers

from onnxship.data import builtin
from onnxship.gate.cases import read_case
from onnxship.gate.judge import judge
from onnxship.pipelines.generation.speech_modes import BEAMS
from onnxship.runtimes.onnx_runtime import Session
from support.speech import assert_speech_modes_as
from support.steps import Steps, assert_card_generates_as, run_card_example

DECODER = "decoder_model_merged"


@pytest.fixture(scope="module")
def steps(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("speech") / "out"
    return Steps.of(tiny("timekeeper"), out=out, variants="fp32", max_samples=5, threads=1)


@pytest.fixture(scope="module")
def model(tiny):
    return transformers.WhisperForConditionalGeneration.from_pretrained(tiny("timekeeper")).eval()


def test_the_modes_give_what_transformers_does(steps, model):
    cases = map(read_case, steps.exported.cases(DECODER).paths("beams", "long-audio"))
    assert_speech_modes_as(model, [(it.inputs, it.expected) for it in cases], most=20)


def test_each_mode_is_a_check_of_the_fp32_files(steps):
    checks = {(it.name, it.feeding) for it in steps.verdict("fp32").figures if it.is_check and it.passed}
    for mode in ("with beam search", "with timestamps", "on long audio"):
        assert {("mode_word_error", mode), ("language_agreement", mode)} <= checks
    assert ("timestamp_agreement", "on long audio") in checks


@pytest.mark.parametrize(
    ("fault", "missed"),
    [
        ("mixes its beams", "mode_word_error with beam search"),
        ("swaps the languages", "language_agreement with timestamps"),
        ("is late", "timestamp_agreement with timestamps"),
    ],
)
def test_a_decoder_that_is_wrong_in_one_mode_alone_fails(fault, missed, steps, model):
    encoder, decoder = (Session(steps.optimized.plain(it.name), 1) for it in steps.exported.graphs)
    languages = list(model.generation_config.lang_to_id.values())

    def faulty(inputs):
        outputs, tokens = decoder(inputs), inputs["input_ids"]
        logits, is_first_step = outputs["logits"], not inputs["past_key_values.0.decoder.key"].size
        if fault == "mixes its beams" and len(tokens) == BEAMS:
            logits[:] = logits[::-1].copy()
        elif fault == "swaps the languages" and is_first_step and tokens.shape[1] == 1:
            logits[..., languages] = logits[..., languages[::-1]]
        return outputs

    pipeline = steps.exported.open_pipeline()
    answering = pipeline.answering(DECODER, faulty, lambda name: encoder)

    def late(inputs):
        return {name: it + 2 if name == "times" else it for name, it in answering(inputs).items()}

    judged = late if fault == "is late" else answering
    found = judge(judged, steps.exported.cases(DECODER), pipeline.measures[DECODER], None)
    assert missed in {f"{it.name} {it.feeding}" for it in found.figures if not it.passed}
    assert {it.passed for it in found.figures if it.output == "greedy_tokens"} == {True}


def test_the_card_hears_the_language(steps, model):
    card = run_card_example(steps.release().folder)
    release, clip = card["model"], card["given"]
    heard = model.detect_language(torch.tensor(release.encode(clip)["input_features"]))
    assert release.generate(clip)[0][1] == heard.item() and release.speech.languages
    assert_card_generates_as(model, steps)


def test_the_release_goes_through_a_long_recording_by_its_timestamps(steps):
    release = run_card_example(steps.release().folder)["model"]
    recording = builtin.speech(3.5, 16000)

    answer, first = release(recording), release(builtin.speech(1, 16000), return_timestamps=True)

    starts = [chunk["timestamp"][0] for chunk in answer["chunks"]]
    assert starts == sorted(starts) and starts[-1] > 2.4 and answer["chunks"][0] == first["chunks"][0]
    assert release(recording, language="en") != release(recording, language="de")
    with pytest.raises(ValueError, match=r"no language 'fr'\. It has: de, en"):
        release(recording, language="fr")
