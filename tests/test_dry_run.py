"""`onnxship run --dry-run`."""

import json
import subprocess
import sys

import pytest

from onnxship.commands.dry_run import dry_run
from onnxship.core.errors import BadInput
from onnxship.settings import Settings
from support import checkpoints
from support.steps import Steps, contents, write_rows


@pytest.fixture
def findings(tmp_path):
    return lambda source, **more: dry_run(Settings.parse({"source": source, "out": tmp_path / "out"} | more))


def reviews(tmp_path, count):
    rows = [{"Review": f"film number {number}", "class": 1} for number in range(count)]
    return write_rows(tmp_path / f"{count}.jsonl", rows)


def test_the_command_shows_what_was_understood_without_torch_prefect_or_a_folder(tiny, tmp_path):
    program = (
        "import atexit, sys; from onnxship.cli import main;"
        "atexit.register(lambda: print(*{'torch', 'prefect'} & set(sys.modules), file=sys.stderr)); main()"
    )
    command = ["run", tiny("classifier"), "--data", reviews(tmp_path, 40), "--dry-run", "--json"]
    done = subprocess.run(
        [sys.executable, "-c", program, *command], capture_output=True, text=True, cwd=tmp_path, check=True
    )

    found = json.loads(done.stdout)
    assert not done.stderr.strip() and not (tmp_path / "releases").exists()
    assert (found["Task"], found["Its label"]) == ("text-classification", "positive")
    assert found["Columns"] == "text from 'Review', label from 'class'"
    assert "model.safetensors" in found["Files"] and "film number" in found["Sample"]
    assert found["Folder"].startswith(str(tmp_path / "releases" / "classifier"))


def test_the_rows_that_it_asks_for_are_enough(findings, tiny, tmp_path):
    def verdict(count):
        return findings(tiny("classifier"), data=reviews(tmp_path, count))["Enough for int8"]

    assert verdict(40) == "no: even a flawless file needs about 70 distinct rows in all"
    assert verdict(70).startswith("yes")
    assert findings(tiny("image_classifier"))["Enough for int8"].startswith("no: made-up samples")


def test_it_names_what_the_store_has_and_what_changed(findings, tiny, copy_of, tmp_path, counted_time):
    Steps.of(tiny("classifier"), out=tmp_path / "out").release()
    checkpoints.edit_json(copy_of("classifier") / "config.json", never_run=True)

    same, looser = findings(tiny("classifier")), findings(tiny("classifier"), budget={"agreement": 0.911})
    assert same["Store"].endswith("the gate's verdicts") and same["Folder"].endswith("since: nothing")
    assert looser["Store"].endswith("the optimized graph") and looser["Folder"].endswith("since: settings")
    assert findings(tiny("classifier"), data=reviews(tmp_path, 13))["Store"] == "it has the traced graph"
    assert findings(tmp_path / "classifier")["Store"] == "it has nothing for this model yet"


def test_it_checks_the_hub_and_neither_downloads_weights_nor_creates_the_repo(findings, tiny, hub, tmp_path):
    hub.seed("acme/source", contents(tiny("classifier")))

    found = findings("acme/source", push="acme/released")

    assert found["Hub"] == "acme/released, private: the token may publish"
    assert found["Store"] == "the weights are not downloaded" and "acme/released" not in hub.repos
    assert not list(tmp_path.rglob("*.safetensors"))
    with pytest.raises(BadInput, match="stranger"):
        findings("acme/source", push="stranger/released")
