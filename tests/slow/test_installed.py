"""The package as users get it: installed, outside the checkout, beside a tasks.py and a flows.py."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest

from support.prefect_server import wait_for

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, copy / name)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "copy"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    built = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--outdir", built, repository)
    return next(built.glob("*.whl"))


def install(requirement, folder):
    """A new environment that borrows this one's libraries, but not its editable onnxship."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-deps", requirement)
    libraries = distribution("prefect").locate_file("")
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(str(libraries))
    assert run(folder / "bin/python", "-c", "import onnxship; print(onnxship.__file__)").startswith(
        str(folder)
    )
    return folder / "bin"


@pytest.fixture
def project(tmp_path, server):
    (folder := tmp_path / "project").mkdir()
    for name in ("tasks.py", "flows.py", "deployments.py"):
        (folder / name).write_text("raise SystemExit('a module of the user was imported')")
    return folder


def test_the_wheel_holds_every_file_of_the_package(wheel, repository):
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    tracked = run("git", "ls-files", "src", "flows", "tasks", "deployments", cwd=repository).splitlines()
    assert shipped == {"onnxship/" + name.removeprefix("src/onnxship/") for name in tracked}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_command_ships_a_model(origin, wheel, repository, project, tiny, tmp_path):
    programs = install(wheel if origin == "wheel" else f"git+{repository.as_uri()}", tmp_path / "environment")
    environment = {**os.environ, "ONNXSHIP_HOME": str(tmp_path / "home")}
    printed = run(programs / "onnxship", "run", tiny("classifier"), "--json", cwd=project, env=environment)
    assert Path(json.loads(printed)["recommended"]).parent == project / "releases/classifier/onnx"


def test_a_process_worker_runs_the_deployment(wheel, project, prefect_server, tiny, tmp_path, monkeypatch):
    prefect = [install(wheel, tmp_path / "environment") / "python", "-m", "prefect"]
    monkeypatch.setenv("ONNXSHIP_OUTPUT_ROOT", str(tmp_path / "root"))
    shutil.copyfile(ROOT / "prefect.yaml", project / "prefect.yaml")
    run(*prefect, "work-pool", "create", "onnxship", "--type", "process", "--overwrite")
    run(*prefect, "--no-prompt", "deploy", "--all", cwd=project)
    for name, out in (("encoder", ""), ("tagger", "../outside")):
        parameters = json.dumps({"source": str(tiny(name)), "out": out})
        run(*prefect, "deployment", "run", "ship-model/on-demand", "--params", parameters)

    def finished(name):
        return [run for run in prefect_server.flow_runs(name) if run["state_type"] in ("COMPLETED", "FAILED")]

    with subprocess.Popen([*prefect, "worker", "start", "--pool", "onnxship"], cwd=project) as worker:
        try:
            (shipped,), (refused,) = (
                wait_for(lambda n=name: finished(n), 300) for name in ("encoder", "tagger")
            )
        finally:
            worker.kill()  # It does not always end on SIGTERM.

    assert shipped["state_type"] == "COMPLETED" and (tmp_path / "root/encoder/onnx/model.onnx").exists()
    assert len(prefect_server.task_runs(shipped, 6)) == 6
    assert "encoder-verdict" in prefect_server.artifacts(shipped)
    assert "writes only inside" in refused["state"]["message"] and not (tmp_path / "outside").exists()
