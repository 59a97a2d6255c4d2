"""The commands of docs/walk-through.md, taken from its own text."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from onnxship.data import builtin
from support.nights import retrain
from support.steps import write_rows

pytestmark = pytest.mark.slow
PAGE = Path(__file__).parents[2] / "docs/walk-through.md"


def test_a_model_is_released_published_retrained_and_rolled_back(server, tiny, tmp_path):
    release, publish, predict, again, take_back = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    checkpoint = shutil.copytree(tiny("classifier"), tmp_path / "checkpoints/sentiment")
    write_rows(tmp_path / "dev.jsonl", [{"text": text} for text in builtin.sentences()])

    def shell(commands):
        variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        done = subprocess.run(
            ["sh", "-ec", commands], cwd=tmp_path, env=variables, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "Recommended:" in shell(release) and (tmp_path / "releases/sentiment/report.html").exists()
    assert "Published: " in shell(publish)
    first = shell(predict)
    assert json.loads(first)[0]["label"] in ("negative", "positive")

    retrain(retrain(checkpoint, factor=2), "classifier.bias", 2)
    assert "rebuilt" in shell(again) and shell(predict) != first

    assert re.search(r"(?s)is sound.*held", shell(take_back))
    assert shell(predict) == first and len(list((tmp_path / "shipped/sentiment/releases").iterdir())) == 2
