"""A run that is killed or cancelled leaves the last release whole, and nothing running."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from onnxship import ship
from onnxship.publish.preflight import load_and_plan
from onnxship.publish.recheck import recheck
from support import checkpoints
from support.factories import factory_steps
from support.nights import command, night, onnxship, retrain, write_catalog
from support.prefect_server import assert_reads_as_cancelled, processes_of, wait_for
from support.steps import contents

pytestmark = pytest.mark.slow
REPO = "acme/tiny-onnx"
STEPS = ["load-checkpoint", "export", "graph-optimize", "quantize", "verify", "benchmark", "publish"]


def start(*arguments):
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command(*arguments), start_new_session=True, **pipes)


def test_sigkill_at_each_step(server, hub, copy_of, tmp_path):
    source, out = copy_of("classifier"), tmp_path / "out"
    before = contents(night(source, out=out, push=REPO, variants="fp32").folder)
    arguments = ["run", retrain(source, factor=0.77), "--out", out, "--push", REPO, "--threads", "1"]
    repo = hub.repos[REPO]

    def check_nothing_changed(process):
        assert process.wait() == -signal.SIGKILL and wait_for(lambda: not processes_of(process.pid))
        assert contents(out) == before and before.items() <= repo.files().items()

    for step in STEPS:
        with start(*arguments) as process:
            next(line for line in process.stderr if line.startswith(step))
            os.killpg(process.pid, signal.SIGKILL)
        check_nothing_changed(process)

    # Half of the files are on the Hub, and the commit is not made.
    with start(*arguments) as process:
        hub.before("lfs_put", lambda: os.killpg(process.pid, signal.SIGKILL))
        process.communicate()
    check_nothing_changed(process)

    # The commit is made, and neither the tag nor the folder is.
    with start(*arguments) as process:
        hub.fail("tag", 503, times=1000)
        wait_for(lambda: len(repo.commits) == 2, 300)
        process.kill()
    assert wait_for(lambda: not processes_of(process.pid)) and contents(out) == before
    hub.heal()

    onnxship(*arguments)
    assert len(repo.commits) == len(repo.tags) == 2 and contents(out).items() <= repo.files().items()
    assert "is sound" in recheck(REPO, None) and sorted(tmp_path.glob(".out*")) == []


def test_a_quantize_step_that_is_killed_costs_only_its_variant(server, tmp_path):
    """The factory's metric kills the search, as the system does when memory runs out."""
    code = """
        import os, sys
        def own(ours, theirs):
            return os.kill(os.getpid(), 9) if "onnxship.quantize.recipes.layers" in sys.modules else 1
    """
    settings = factory_steps(tmp_path, "[graph(metrics=[Metric('own', own, limit=0.5)])]", code).settings

    release = ship(settings.source, factory=settings.factory, out=settings.out, threads=1)

    fp32, int8 = release.manifest.verdicts
    assert fp32.released and not int8.released and "run out of memory" in int8.reason
    assert server.task_runs(server.flow_runs("weights")[0], 6)["quantize"]["run_count"] == 4
    assert load_and_plan(settings)[1].reasons == ["incomplete"]


def test_two_runs_at_once_make_one_release(server, hub, tiny, tmp_path):
    arguments = ["run", tiny("tagger"), "--out", tmp_path / "out", "--push", REPO, "--variants", "fp32"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: onnxship(*arguments), range(2)))
    assert len(hub.repos[REPO].commits) == 1 and "is sound" in recheck(str(tmp_path / "out"), None)


def test_cancelling_a_model_lets_the_night_go_on_and_cancelling_the_night_does_not(server, tmp_path):
    marker = tmp_path / "sleeping"
    checkpoints.with_own_code(tmp_path / "sleeper", f"open('{marker}', 'w'), time.sleep(999)")
    models = {"first-sleeper": "sleeper", "sleeper": "sleeper", "later": "./absent"}

    with start("nightly", "--catalog", write_catalog(tmp_path, models, trust_remote_code=True)) as process:
        wait_for(marker.exists, 300)
        server.cancel(first := server.flow_runs("first-sleeper")[0])
        assert server.ended(first)["type"] == "CANCELLED"
        (model,) = wait_for(lambda: [run for run in server.flow_runs("sleeper") if run["start_time"]])
        parent = server.get(f"task_runs/{model['parent_task_run_id']}")["flow_run_id"]
        server.cancel({"id": parent})
        shown = process.communicate(timeout=120)[1]

    assert process.returncode == 3 and "was cancelled" in shown and not processes_of(process.pid)
    assert [server.state(run)["type"] for run in ({"id": parent}, model)] == ["CANCELLED"] * 2
    assert server.flow_runs("later") == []
    assert_reads_as_cancelled(server, first)
