"""The manual's commands for a work pool on PostgreSQL: a schedule, a backlog, and a worker that dies."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from support import checkpoints
from support.nights import night, onnxship, write_catalog
from support.prefect_server import Server, free_port, kill_tree, wait_for

pytestmark = pytest.mark.slow
MANUAL = (Path(__file__).parents[2] / "docs/prefect.md").read_text().partition("## Several machines")[2]
DATABASE, SERVER, EVERY_SHELL, DEPLOY, WORKER = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
# Debian keeps PostgreSQL's programs off the PATH.
FOLDERS = [Path(sys.executable).parent, os.environ["PATH"], *Path("/usr/lib/postgresql").glob("*/bin")]
PATH = os.pathsep.join(map(str, FOLDERS))


def shell(commands, folder, **variables):
    return subprocess.Popen(
        ["bash", "-ec", commands], cwd=folder, env=os.environ | {"PATH": PATH} | variables
    )


@pytest.fixture(scope="module")
def postgres():
    """The port of a cluster of our own. It refuses to run as root."""
    if not shutil.which("initdb", path=PATH):
        pytest.skip("PostgreSQL is not installed.")
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None
    with TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(commands):
            subprocess.run(["bash", "-ec", commands], cwd=folder, env={"PATH": PATH}, user=user, check=True)

        run("initdb -D data -U postgres --auth-local trust --auth-host scram-sha-256")
        run(f"pg_ctl start -D data -l log -o '-p {port} -h 127.0.0.1 -k {folder}'")
        try:
            run(f"export PGHOST={folder} PGPORT={port} PGUSER=postgres\n{DATABASE}")
            yield port
        finally:
            run("pg_ctl stop -D data -m immediate")


@pytest.fixture(scope="module")
def own_server(postgres, tmp_path_factory):
    """Only the addresses differ from the manual's. Its schedules must not fire in other tests."""
    port, home = free_port(), tmp_path_factory.mktemp("pool-server")
    commands = SERVER.replace("db.internal:5432", f"127.0.0.1:{postgres}").replace("0.0.0.0", "127.0.0.1")
    process = shell(commands.replace("4200", str(port)), home, PREFECT_HOME=str(home))
    server = Server(f"http://admin:a-long-password@127.0.0.1:{port}/api")
    try:
        wait_for(lambda: process.poll() is not None or server.answers(), 300)
        assert process.poll() is None and not (home / "prefect.db").exists()
        yield server
    finally:
        kill_tree(process)


@pytest.fixture
def server(own_server, monkeypatch):
    address = re.sub("//.*@", "//", own_server.url)
    for name, value in re.findall(r"export (\w+)=(.*)", EVERY_SHELL):
        monkeypatch.setenv(name, value.replace("https://prefect.internal/api", address))
    return own_server


@pytest.fixture
def deploy(server, tmp_path):
    def run(cron):
        onnxship("init", cwd=tmp_path)
        (tmp_path / "prefect.yaml").write_text(
            (tmp_path / "prefect.yaml").read_text().replace("0 2 * * *", cron)
        )
        assert shell(DEPLOY, tmp_path).wait() == 0

    return run


@pytest.fixture
def start_worker(server, tmp_path):
    def start(name):
        worker = shell(WORKER, tmp_path, ONNXSHIP_HOME=str(tmp_path / name), PREFECT_WORKER_QUERY_SECONDS="2")
        stack.callback(kill_tree, worker)
        return worker

    with ExitStack() as stack:
        yield start


def summary(server, run):
    rows = json.loads(server.artifacts(run)["nightly-summary"]["data"])
    return {row["Model"]: row["Result"] for row in rows}


def test_a_schedule_starts_a_run_and_a_backlog_runs_once(server, deploy, start_worker, tiny, tmp_path):
    """One worker with one slot, which the nightly run itself takes."""
    write_catalog(tmp_path, {"mood": tiny("classifier")})
    night(tiny("classifier"), out=tmp_path / "releases/mood", variants="fp32")
    due = datetime.now(UTC) + timedelta(minutes=2)
    deploy(f"{due.minute} {due.hour} * * *")
    scheduled = wait_for(lambda: server.runs_of("nightly/nightly"), 120)[0]
    assert (
        scheduled["auto_scheduled"]
        and "work pool 'onnxship'" in onnxship("serve", cwd=tmp_path, code=2).stderr
    )
    wait_for(lambda: datetime.now(UTC) > due, 180)
    later = [server.start("nightly/nightly") for _ in range(2)]

    start_worker("only")

    assert server.ended(scheduled)["type"] == "COMPLETED" and summary(server, scheduled) == {
        "mood": "unchanged"
    }
    assert [server.state(run)["type"] for run in later] == ["CANCELLED"] * 2


def test_a_night_whose_own_worker_is_killed_ends_too(server, deploy, start_worker, tmp_path):
    checkpoints.with_own_code(tmp_path / "sleeper", "time.sleep(999)")
    write_catalog(tmp_path, {"sleeper": "sleeper"}, trust_remote_code=True)
    deploy("0 0 29 2 *")
    worker, run = start_worker("doomed"), server.start("nightly/nightly")
    wait_for(lambda: [subflow["state_type"] for subflow in server.subflows(run)] == ["RUNNING"], 300)

    kill_tree(worker)

    assert [server.ended(it)["type"] for it in (run, *server.subflows(run))] == ["CRASHED"] * 2


def test_two_workers_share_six_models_and_one_is_killed(server, deploy, start_worker, hub, tiny, tmp_path):
    """The second worker hangs in the first model that it gets, and is killed there."""
    hanging = tmp_path / "hanging"
    body = f"os.environ['ONNXSHIP_HOME'].endswith('second') and (open('{hanging}', 'w'), time.sleep(999))"
    checkpoints.with_own_code(tmp_path / "model-0", body)
    for number in range(1, 6):
        shutil.copytree(tmp_path / "model-0", tmp_path / f"model-{number}")
    models = {f"model-{number}": f"model-{number}" for number in range(6)}
    write_catalog(tmp_path, models, trust_remote_code=True, push="acme/{model}")
    deploy("0 0 29 2 *")
    start_worker("first")
    run = server.start("nightly/nightly")
    wait_for(lambda: server.state(run)["type"] == "RUNNING", 300)
    second = start_worker("second")

    wait_for(hanging.exists, 400)
    kill_tree(second)

    assert server.ended(run, 900)["type"] == "COMPLETED" and summary(server, run) == dict.fromkeys(
        models, "rebuilt"
    )
    assert {name: len(repo.commits) for name, repo in hub.repos.items()} == {
        f"acme/{name}": 1 for name in models
    }
    (lost,) = [subflow for subflow in server.subflows(run) if subflow["state_type"] != "COMPLETED"]
    assert lost["state_type"] == "CRASHED" and "worker was lost" in lost["state"]["message"]
    assert all((tmp_path / name / "store").exists() for name in ("first", "second"))
