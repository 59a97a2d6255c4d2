"""The forms in which a predictor takes its input, and long recordings."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image

from onnxship.data import builtin
from onnxship.predict.base import InputError
from onnxship.predict.maps import resized
from onnxship.verify.raw_input import open_predictor
from support.steps import Steps, write_rows


@pytest.fixture(scope="module")
def model_of(tiny):
    def opened(kind, **options):
        steps = Steps.of(tiny(kind), **options)
        name = steps.exported.graphs[0].name
        return open_predictor(steps.verified.folder, files={name: f"onnx/{name}.onnx"}, threads=1)

    return cache(opened)


def scores(answer):
    return pytest.approx({it["label"]: it["score"] for it in answer}, abs=1e-5)


def test_a_list_gives_each_texts_own_answer_in_order(model_of):
    model, texts = model_of("left_padded"), [*builtin.sentences(), ("dull", "the film"), ""]
    together, alone = model(texts), list(map(model, texts))
    assert [{it["label"]: it["score"] for it in answer} for answer in together] == list(map(scores, alone))
    assert alone[0] != alone[1] and model([]) == []


def test_a_file_of_one_length_gets_a_short_text_padded(model_of):
    fixed, free = model_of("tagger", target="android", max_length=24, name="tags"), model_of("tagger")
    text = builtin.sentences()[0]
    assert fixed.graph.fixed_length("input_ids") == 24 > len(free.encode(text)["input_ids"][0])
    assert fixed(text) == [it | {"score": pytest.approx(it["score"], abs=1e-5)} for it in free(text)] != []


def test_the_answer_to_a_question_is_the_best_span_of_its_context(model_of, tiny):
    question, context = "Where does it start?", "The train from Lisbon was late."
    inputs = transformers.AutoTokenizer.from_pretrained(tiny("answerer"))(
        question, context, return_tensors="pt"
    )
    given = transformers.AutoModelForQuestionAnswering.from_pretrained(tiny("answerer"))(**inputs)
    inside = [index for index, part in enumerate(inputs.sequence_ids()) if part == 1]
    spans = ((first, last) for first in inside for last in inside if first <= last)
    first, last = max(spans, key=lambda it: given.start_logits[0, it[0]] + given.end_logits[0, it[1]])

    answer = model_of("answerer")({"question": question, "context": context})

    assert answer["answer"] == context[inputs.token_to_chars(first).start : inputs.token_to_chars(last).end]


def test_a_prompt_is_chosen_by_its_name(model_of):
    model = model_of("prompted_encoder", variants="fp32")
    np.testing.assert_array_equal(model("dull", prompt_name="query"), model("the film : dull", prompt=""))
    assert not np.allclose(model("dull"), model("dull", prompt=""))
    with pytest.raises(InputError, match=r"no prompt 'passage'\. It has: query"):
        model("dull", prompt_name="passage")


def test_a_picture_may_be_a_path_bytes_pixels_or_pillows(model_of, tmp_path):
    model, picture = model_of("image_classifier"), builtin.picture(0)
    picture.save(path := tmp_path / "a.png")
    forms = [str(path), path, path.read_bytes(), np.asarray(picture), np.asarray(picture).transpose(2, 0, 1)]
    assert model(forms) == [model(picture)] * 5
    assert model(Image.new("RGBA", (9, 9), (0, 0, 0, 0))) == model(Image.new("RGB", (9, 9), "white"))


def test_a_recording_may_be_a_file_or_samples_at_any_rate(model_of, tmp_path):
    model = model_of("audio_classifier")
    (path := tmp_path / "a.flac").write_bytes(builtin.speech(1, 44100, stereo=True))
    samples, rate = soundfile.read(path, dtype="int16")
    forms = [{"array": it, "sampling_rate": rate} for it in (samples, samples.T / 2**15)]
    assert [{it["label"]: it["score"] for it in answer} for answer in model(forms)] == [
        scores(model(path))
    ] * 2


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        ("classifier", 3, "Give a text"),
        ("mask_filler", "no mask", r"no \[MASK\]"),
        ("answerer", "a question alone", "with its context"),
        ("image_classifier", "absent.png", "cannot be read .*absent.png"),
        ("image_classifier", np.zeros((9, 9, 3)), "uint8 pixels"),
        ("transcriber", b"no sound", "cannot be read"),
        ("transcriber", np.full(9000, np.nan), "NaN"),
        ("transcriber", {"array": np.zeros(9000)}, "sampling_rate"),
    ],
)
def test_a_wrong_input_gets_one_message(kind, given, message, model_of):
    with pytest.raises(InputError, match=message):
        model_of(kind)(given)


def test_ten_times_the_recording_takes_no_more_memory(model_of, tmp_path):
    model, peaks, ends = model_of("transcriber"), [], []
    for seconds in (70, 700):
        (path := tmp_path / "long.flac").write_bytes(builtin.speech(seconds, 8000))
        tracemalloc.start()
        ends.append(model(path)["chunks"][-1]["timestamp"][1])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0] and ends == pytest.approx([70, 700], abs=1)


def test_a_recording_without_samples_has_no_words(model_of):
    assert model_of("transcriber")(np.zeros(0, np.float32)) == {"text": "", "chunks": []}


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(31, 20), (4, 3)])
def test_a_map_is_resized_as_pytorch_does(mode, size):
    values = torch.randn(1, 2, 7, 9, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(values, size[::-1], mode=mode)
    np.testing.assert_allclose(resized(values.numpy(), size, cubic=mode == "bicubic"), expected, atol=1e-5)


def test_a_dark_deep_picture_is_scaled_as_the_rows_were(model_of, tmp_path):
    random = np.random.default_rng(0)
    samples = {
        name: random.integers(0, top, (32, 32), np.uint16) for name, top in {"a": 4096, "b": 900}.items()
    }
    for name, own in samples.items():
        Image.fromarray(own).save(tmp_path / f"{name}.png")
    data = write_rows(tmp_path / "rows.jsonl", [{"image": f"{name}.png"} for name in samples])
    model = model_of("image_classifier", data=data, variants="fp32")

    as_12_bits = (samples["b"] >> 4).astype(np.uint8)
    assert np.array_equal(*(model.encode(it)["pixel_values"] for it in (tmp_path / "b.png", as_12_bits)))
    with pytest.raises(InputError, match="more than 8 bits"):
        model(Image.open(tmp_path / "b.png"))


def test_an_answer_is_found_beyond_the_models_length(model_of, monkeypatch):
    model, context = model_of("answerer"), "the film " * 200 + "was good " + "the film " * 40
    (wanted,) = model.tokenize("good")["input_ids"][1:-1]

    def pointing_at_the_word(rows):
        logits = 9.0 * (rows[0]["input_ids"] == wanted)
        return [{"start_logits": logits, "end_logits": logits}]

    monkeypatch.setattr(model, "run", pointing_at_the_word)
    found = model({"question": "was it?", "context": context})
    assert (found["answer"], found["start"]) == ("good", context.index("good"))


def test_stacked_recordings_are_not_mixed_into_one(model_of):
    with pytest.raises(InputError, match="give a batch as a list"):
        model_of("audio_classifier")(np.zeros((5, 16000), np.float32))
