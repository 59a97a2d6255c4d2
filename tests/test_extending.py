"""A new task and a new runtime are one file each, put into an unchanged copy of the package."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import transformers

from support import checkpoints
from support.nights import onnxship
from support.steps import run_card_example

EXTENSIONS = Path(__file__).with_name("support") / "extensions"


def copy_package(site):
    for name in ("onnxship", "onnxship.deployments", "onnxship.flows", "onnxship.tasks"):
        shutil.copytree(import_module(name).__path__[0], site / name.replace(".", "/"), dirs_exist_ok=True)
    return site / "onnxship"


def test_a_task_with_its_measure_and_a_runner_are_each_added_in_one_file(server, tmp_path):
    checkpoints.save_text(
        transformers.BertForNextSentencePrediction(checkpoints.bert_config()), tmp_path / "pairs"
    )
    package = copy_package(tmp_path / "site")
    shutil.copy(EXTENSIONS / "next_sentence.py", package / "pipelines")
    shutil.copy(EXTENSIONS / "stand_in.py", package / "runtimes/targets")
    options = (
        "--target",
        "stand-in",
        "--max-samples",
        16,
        "--threads",
        1,
        "--out",
        tmp_path / "out",
        "--json",
    )

    done = onnxship(
        "run", tmp_path / "pairs", *options, PYTHONPATH=package.parent, OPENED_FILES=tmp_path / "log"
    )

    manifest = json.loads(done.stdout)["manifest"]
    fp32, int8 = manifest["graphs"][0]["variants"]
    assert manifest["task"] == "next-sentence-prediction" and "any real runtime" in manifest["untested"]
    assert fp32["released"] and run_card_example(tmp_path / "out")["outputs"]["logits"].shape == (1, 2)
    # The search found a file that fits, and the gate met the runner's fault in it.
    assert any(trial["chosen"] and trial["budget_used"] < 100 for trial in int8["recipe"]["search"]["trials"])
    moved = int8["figures"][0]
    assert not int8["released"] and moved["name"] == "chance_moved" and moved["value"] > moved["at_most"]
    opened = (tmp_path / "log").read_text().split()
    # After the search, the fp32 file is opened for the gate and the benchmark.
    assert "trial.onnx" in opened and opened.count("model.onnx") == 2


def test_the_guide_shows_the_task_that_is_tested():
    guide = Path(__file__).parents[1] / "docs/development.md"
    assert (EXTENSIONS / "next_sentence.py").read_text() in guide.read_text()
