"""prefect.yaml on a work pool: a schedule, a backlog, and a worker that dies."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from support import checkpoints
from support.nights import night, onnxship, write_catalog
from support.prefect_server import kill_tree, running_server, wait_for

pytestmark = pytest.mark.slow
PREFECT = [sys.executable, "-m", "prefect"]


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """Its schedules must not fire in other tests."""
    with running_server(tmp_path_factory.mktemp("pool-server")) as server:
        yield server


@pytest.fixture
def server(own_server, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", own_server.url)
    return own_server


@pytest.fixture
def deploy(server, tmp_path):
    def run(cron):
        onnxship("init", cwd=tmp_path)
        (tmp_path / "prefect.yaml").write_text(
            (tmp_path / "prefect.yaml").read_text().replace("0 2 * * *", cron)
        )
        for arguments in ("work-pool create onnxship --type process --overwrite", "--no-prompt deploy --all"):
            environment = os.environ | {"PWD": str(tmp_path)}
            subprocess.run([*PREFECT, *arguments.split()], cwd=tmp_path, env=environment, check=True)

    return run


@pytest.fixture
def start_worker(server, tmp_path):
    def start(name):
        environment = {"ONNXSHIP_HOME": str(tmp_path / name), "PREFECT_WORKER_QUERY_SECONDS": "2"}
        arguments = f"worker start --pool onnxship --limit 1 --name {name}".split()
        worker = subprocess.Popen([*PREFECT, *arguments], env=os.environ | environment)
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
