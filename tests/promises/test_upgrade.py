"""The code of each release really makes a project and its releases, and today's code takes them over."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from io import BytesIO

import pytest
import yaml
from promises.inputs import write_checkpoint, write_project
from promises.released import FOLDER, RELEASED, run_script

from onnxship.runtimes.fit import is_silently_wrong
from support.nights import nightly, onnxship
from support.prefect_server import kill_tree, running_server

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("commit", RELEASED)]
PREFECT = [sys.executable, "-m", "prefect"]
CATALOG = """\
defaults: {threads: 1, variants: fp32, push: "acme/{model}"}
models:
  mood:
    source: checkpoints/classifier
    data: data/pairs.jsonl
    variants: [fp32, int8]
    budget: {agreement: 0.5, minority_agreement: 0, margin_error: 1}
    search_seconds: 5
  writer: {source: checkpoints/writer, data: data/texts.jsonl, push: null}
  factory: {source: checkpoints/own-format.pt, factory: "network/factory.py:build"}
"""


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    """The deployments' schedules and queued runs must not reach other tests."""
    with running_server(tmp_path_factory.mktemp("upgrade-server")) as server:
        monkeypatch.setenv("PREFECT_API_URL", server.url)
        yield server


@pytest.fixture
def old(commit, tmp_path_factory):
    """The variables under which new processes run the code of `commit`, with a store of its own."""
    root = FOLDER.parents[1]
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", commit], cwd=root, capture_output=True, check=False
    )
    if not archive or archive.returncode:
        pytest.skip(f"The released commit {commit} is not in this clone. Run `git fetch --unshallow`.")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    package = folder / "src/onnxship"
    for name in ("flows", "tasks", "deployments"):
        (folder / name).rename(package / name)
    variables = {"PYTHONPATH": str(package.parent), "ONNXSHIP_HOME": str(folder / "home")}
    where = [sys.executable, "-c", "import onnxship.flows; print(onnxship.flows.__file__)"]
    assert subprocess.check_output(where, env=os.environ | variables, text=True).startswith(str(package))
    return variables


def deploy(project):
    """Without its schedule, since a night that fell due during the test would cancel the test's own."""
    prefect_file = project / "prefect.yaml"
    prefect_file.write_text(prefect_file.read_text().replace("0 2 * * *", "0 0 29 2 *"))
    for arguments in ("work-pool create onnxship --type process", "--no-prompt deploy --all"):
        environment = os.environ | {"PWD": str(project)}
        subprocess.run([*PREFECT, *arguments.split()], cwd=project, env=environment, check=True)


def statuses(catalog, *arguments, **variables):
    return {name: status for name, (status, _) in nightly(catalog, *arguments, **variables).items()}


def history(repo):
    listed = json.loads(onnxship("releases", repo, "--json").stdout)
    return [(release["tag"], release["live"], release["held"]) for release in listed]


def test_a_project_and_its_releases_outlive_an_upgrade(commit, old, server, hub, tmp_path):
    onnxship("init", cwd=tmp_path, **old)
    catalog = write_project(tmp_path, FOLDER / commit)
    catalog.write_text(CATALOG)
    models = yaml.safe_load(CATALOG)["models"]
    assert statuses(catalog, **old) == dict.fromkeys(models, "rebuilt")
    write_checkpoint(tmp_path / "checkpoints/classifier", "classifier", salt="retrained")
    catalog.write_text(CATALOG.replace("search_seconds: 5", "search_seconds: 5\n    allow: metric"))
    assert statuses(catalog, "--models", "mood", **old) == {"mood": "rebuilt"}
    onnxship("rollback", "acme/mood", **old)
    heads = {name: repo.head.sha for name, repo in hub.repos.items()}
    standing = {"mood": "held", "writer": "unchanged", "factory": "unchanged"}

    assert "2 ONNX files" in onnxship("verify", "acme/mood").stdout
    for release in ("acme/factory", *(tmp_path / "releases" / name for name in models)):
        onnxship("verify", release)
    assert statuses(catalog, ONNXSHIP_HOME=old["ONNXSHIP_HOME"]) == standing

    deploy(tmp_path)
    worker = subprocess.Popen([*PREFECT, "worker", "start", "--pool", "onnxship", "--limit", "2"])
    try:
        run = server.start("nightly/nightly")
        assert server.ended(run)["type"] == "COMPLETED"
    finally:
        kill_tree(worker)
    summary = json.loads(server.artifacts(run)["nightly-summary"]["data"])
    assert {row["Model"]: row["Result"] for row in summary} == standing
    assert {name: repo.head.sha for name, repo in hub.repos.items()} == heads

    (second, *taken_down), (first, *live) = sorted(history("acme/mood"), key=lambda release: release[1])
    assert (taken_down, live) == ([False, True], [True, False])
    onnxship("rollback", "acme/mood", "--to", second)
    assert sorted(history("acme/mood")) == sorted([(second, True, False), (first, False, True)])
    # If its search chose fused attention, old runtimes get that file wrong, and today's gate refuses it.
    (int8 := tmp_path / "live.onnx").write_bytes(hub.repos["acme/mood"].files()["onnx/model_quantized.onnx"])
    ((status, detail),) = nightly(catalog, "--models", "mood").values()
    expected = ("rebuilt", "Reason: gate.") if is_silently_wrong(int8) else ("unchanged", "Already")
    assert (status, detail[: len(expected[1])]) == expected


@pytest.mark.parametrize("code", ["released", "today"])
def test_a_users_script_runs(commit, code, request, server, hub, tmp_path):
    """On the released code too, which shows that the script asks for nothing newer."""
    variables = request.getfixturevalue("old") if code == "released" else {}
    (tmp_path / "empty").mkdir()
    run_script(commit, "names", tmp_path / "empty", **variables)
    write_project(tmp_path, FOLDER / commit)
    shutil.copy(FOLDER / commit / "init/prefect.yaml", tmp_path)
    deploy(tmp_path)
    run_script(commit, "runs", tmp_path, **variables)
