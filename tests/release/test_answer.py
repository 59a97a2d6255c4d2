import base64
import io
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from onnxship.core.errors import GateRefused
from onnxship.core.manifest import Evidence, Figure, Recipe, Search, Verdict
from onnxship.gate.misses import in_a_sentence, things_to_try
from onnxship.gate.thumbnails import thumbnail
from onnxship.release import answer, chart
from support.steps import Steps

OWN_ROWS = Evidence(builtin=False, fingerprint="", rows=900, tuning=100, held_out=800)


def agreement(value, **fields):
    return Figure(
        name="agreement", output="logits", value=value, count=800, unit="rows", at_least=0.98, **fields
    )


def missed(*figures, variant="int8", **fields):
    return Verdict(
        graph="model", variant=variant, file="a.onnx", passed=False, figures=list(figures), **fields
    )


def test_a_miss_says_by_how_much():
    assert in_a_sentence(agreement(0.9625, note="in batches"), "PyTorch") == (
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
        (missed(agreement(0.5, note="at full length")), ["--max-length 256"]),
        (
            missed(
                agreement(0.9), recipe=Recipe(name="", search=Search(seconds=301, timed_out=True, trials=[]))
            ),
            ["--search-seconds 900"],
        ),
    ],
)
def test_the_flags_to_try_fit_the_way_of_missing(verdict, flags):
    tries = list(things_to_try(verdict, OWN_ROWS, 512))
    assert tries[: len(flags)] == flags and len(tries) in (2, 3)


def test_the_budget_that_a_refusal_names_is_one_that_the_file_meets(tiny, counted_time):
    options = {"variants": "fp32,fp16", "max_samples": 12}
    with pytest.raises(GateRefused) as refusal:
        Steps.of(tiny("sentence_encoder"), budget={"cosine": 1}, **options).verified  # noqa: B018

    words = shlex.split(re.search(r"(--budget .*) accepts this loss", str(refusal.value))[1])

    assert (
        Steps.of(tiny("sentence_encoder"), budget=["cosine=1", *words[1::2]], **options)
        .verdict("fp16")
        .passed
    )


def test_the_answer_names_each_figures_baseline(tiny, tmp_path):
    manifest = Steps.of(tiny("sentence_encoder"), out=tmp_path / "out").release(int8=4).manifest
    facts = answer.facts(manifest.graphs[0], manifest)

    assert facts["Speed"].startswith(
        "4 ms, which is 2.50x the speed of the fp32 file (10 ms) and 5.00x the speed of PyTorch (20 ms)."
    )
    assert "of the fp32 file's" in facts["Size"] and "at least 0.9950" in facts["Loss"]
    points = {it.label: it for it in chart.chart_of_files(manifest.graphs[0], "PyTorch").points}
    assert points["PyTorch"].x < points["fp32"].x < points["int8"].x and points["int8"].chosen
    assert points["fp32"].y == chart.BOTTOM > points["int8"].y


def test_a_night_shows_what_moved_since_the_last_release(tiny, tmp_path):
    steps = Steps.of(tiny("sentence_encoder"), out=tmp_path / "out")
    last, now = steps.release(int8=4).manifest, steps.release(int8=5).manifest

    cells = answer.against_the_last(now, last)

    assert cells["Speed over fp32"] == "2.0x (was 2.5x)"
    assert re.fullmatch(r"cosine (0\.99\d\d|1\.0000)", cells["Loss"]) and cells["Size"].endswith(" MB")


def test_a_changed_picture_is_shown_in_its_own_colours():
    pixels = np.full((1, 3, 200, 400), -2, np.float32)
    pixels[:, 0] = 2

    picture = Image.open(io.BytesIO(base64.b64decode(thumbnail({"pixel_values": pixels}))))

    assert picture.size == (160, 80) and np.allclose(picture.getpixel((9, 9)), (255, 0, 0), atol=3)
    assert thumbnail({"input_ids": np.ones((1, 4))}) == ""
