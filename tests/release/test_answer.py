import base64
import io
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from onnxship.core.errors import GateRefused
from onnxship.core.manifest import Evidence, Figure, Recipe, Search, Verdict
from onnxship.gate.advice import advise, as_flags, as_keys
from onnxship.gate.judge import thumbnail
from onnxship.gate.wording import SPOT_CHECKED, in_a_sentence
from onnxship.release import chart, sentences, summary
from support.steps import Steps

OWN_ROWS = Evidence(builtin=False, fingerprint="", rows=900, tuning=100, held_out=800)
FP32 = Verdict(graph="model", variant="fp32", file="model.onnx", outcome="passed", released=True)


def agreement(value, **fields):
    return Figure(
        name="agreement", output="logits", value=value, count=800, unit="rows", at_least=0.98, **fields
    )


def missed(*figures, variant="int8", **fields):
    return Verdict(
        graph="model", variant=variant, file="a.onnx", outcome="failed", figures=list(figures), **fields
    )


def things_to_try(*given):
    return [as_flags(advice) for advice in advise(*given)]


def test_a_miss_says_by_how_much():
    assert in_a_sentence(agreement(0.9625, feeding="in batches"), "PyTorch") == (
        "On 800 rows in batches, the share of answers that are the same as PyTorch's is 96.25%. "
        "It must be at least 98.00%, so it misses by 1.75 percentage points."
    )


@pytest.mark.parametrize(
    ("verdict", "flags"),
    [
        (
            missed(agreement(0.9625), agreement(0.9)),
            ["--budget int8.agreement=0.9", "--variants fp32,optimized"],
        ),
        (missed(agreement(0.9), variant="q4"), ["--budget q4.agreement=0.9", "--variants fp32,int8"]),
        (missed(agreement(0.975, interval=(0.96, 0.99))), ["--data FILE"]),
        (missed(agreement(0.5, feeding="at full length")), ["--max-length 256"]),
        (
            missed(
                agreement(0.9), recipe=Recipe(name="", search=Search(seconds=301, timed_out=True, trials=[]))
            ),
            ["--search-seconds 900"],
        ),
    ],
)
def test_the_flags_to_try_fit_the_way_of_missing(verdict, flags):
    tries = things_to_try(verdict, FP32, OWN_ROWS, 512)
    assert tries[: len(flags)] == flags and len(tries) in (2, 3)


def test_advice_for_a_night_is_a_line_of_the_catalog():
    advice = advise(missed(agreement(0.9)), FP32, OWN_ROWS, 512)
    assert list(map(as_keys, advice)) == ["budget: {int8.agreement: 0.9}", "variants: [fp32, optimized]"]


def test_no_flag_is_offered_that_could_not_help():
    too_large = FP32.model_copy(update={"released": False})
    spot = Figure(name="relative_error", output="y", value=0.02, count=2, unit=SPOT_CHECKED, at_most=0.001)
    own = Figure(name="snr", output="y", value=12, count=9, unit="rows", at_least=20)
    many = OWN_ROWS.model_copy(update={"rows": 50_000, "has_more": True})

    assert things_to_try(missed(spot), too_large, OWN_ROWS, None) == []
    assert things_to_try(missed(own), too_large, OWN_ROWS, None) == ["--budget int8.snr=12"]
    near = missed(agreement(0.975, interval=(0.96, 0.99)))
    assert "--max-samples 3600" in things_to_try(near, FP32, many, None)
    assert "--max-samples" not in str(
        things_to_try(near, FP32, many.model_copy(update={"capped": True}), None)
    )
    forecast = Figure(name="scaled_error", output="y", value=1.3, count=9, unit="series", at_most=0.02)
    assert things_to_try(missed(forecast), too_large, OWN_ROWS, None) == []


def test_a_float_decoder_behind_a_quantized_encoder_is_not_called_exact(tiny, tmp_path):
    steps = Steps.of(tiny("translator"), out=tmp_path / "out", max_samples=24, threads=1)
    manifest = steps.release(encoder_model_int8=1).manifest

    assert manifest.recommended_files == [
        "onnx/encoder_model_quantized.onnx",
        "onnx/decoder_model_merged.onnx",
    ]
    assert "rise in perplexity" in sentences.facts(manifest.graphs[1], manifest)["Accuracy"]
    assert "exact" not in summary.against_the_last(manifest, None)[summary.FIDELITY]


def test_the_budget_that_a_refusal_names_is_one_that_the_file_meets(tiny, counted_time):
    options = {"variants": "fp32,fp16"}
    with pytest.raises(GateRefused) as refusal:
        Steps.of(tiny("sentence_encoder"), budget={"cosine": 1}, **options).verified  # noqa: B018

    words = shlex.split(re.search(r"(--budget .*) allows this much", str(refusal.value))[1])

    assert (
        Steps.of(tiny("sentence_encoder"), budget=["cosine=1", *words[1::2]], **options)
        .verdict("fp16")
        .passed
    )


def test_the_answer_names_each_figures_baseline(tiny, tmp_path):
    manifest = Steps.of(tiny("sentence_encoder"), out=tmp_path / "out").release(int8=4).manifest
    facts = sentences.facts(manifest.graphs[0], manifest)

    assert facts["Speed"].startswith(
        "4 ms, which is 2.50x the speed of the fp32 file (10 ms) and 5.00x the speed of PyTorch (20 ms)."
    )
    assert "of the fp32 file's" in facts["Size"] and "at least 0.9950" in facts["Accuracy"]
    assert "were kept apart, to tune the quantization" in facts["Evidence"]
    points = {it.label: it for it in chart.chart_of_files(manifest.graphs[0], "PyTorch").points}
    assert points["PyTorch"].x < points["fp32"].x < points["int8"].x and points["int8"].chosen
    assert points["fp32"].y == chart.BOTTOM > points["int8"].y


def test_a_night_shows_what_moved_since_the_last_release(tiny, tmp_path):
    steps = Steps.of(tiny("sentence_encoder"), out=tmp_path / "out")
    last, now = steps.release(int8=4).manifest, steps.release(int8=5).manifest

    cells = summary.against_the_last(now, last)

    assert cells["Speed over fp32"] == "2.0x (was 2.5x)"
    assert re.fullmatch(r"cosine (0\.99\d\d|1\.0000)", cells["Against the checkpoint"])
    assert cells["Size"].endswith(" MB") and cells["On labels"] == ""


def test_the_shortest_summary_keeps_a_doubt_and_drops_a_speed_that_says_nothing(tiny, tmp_path):
    manifest = Steps.of(tiny("sentence_encoder"), out=tmp_path / "out").release(int8=4).manifest
    assert summary.in_a_line(manifest).endswith("The evidence is weak.")

    graph, manifest.evidence = manifest.graphs[0], OWN_ROWS
    sentences.recommended(graph).figures = [agreement(0.99, interval=(0.97, 0.995))]
    assert summary.in_a_line(manifest).endswith(
        "2.5x the speed of fp32, agreement 99.00%. On only 800 rows, it may have passed by chance."
    )

    graph.recommended = graph.variants[0].file
    assert re.fullmatch(r"Use onnx/model.onnx: [\d.]+ MB, exact\.", summary.in_a_line(manifest))


def test_a_changed_picture_is_shown_in_its_own_colours():
    pixels = np.full((1, 3, 200, 400), -2, np.float32)
    pixels[:, 0] = 2

    picture = Image.open(io.BytesIO(base64.b64decode(thumbnail({"pixel_values": pixels}))))

    assert picture.size == (160, 80) and np.allclose(picture.getpixel((9, 9)), (255, 0, 0), atol=3)
    assert thumbnail({"input_ids": np.ones((1, 4))}) == ""
