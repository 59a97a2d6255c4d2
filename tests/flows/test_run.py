"""Whole runs, through real processes, a real Prefect server and the real Hub client."""

import json
import logging
import os
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

import onnxship
from support.hub import READ_TOKEN
from support.nights import write_catalog
from support.prefect_server import free_port, processes_of, wait_for
from support.steps import Steps, contents

STEPS = ["load-checkpoint", "export", "graph-optimize", "quantize", "verify", "benchmark", "publish"]


def process_state():
    return random.getstate(), signal.getsignal(signal.SIGTERM), list(logging.root.handlers), dict(os.environ)


def test_a_hub_model_is_released_and_published_despite_a_fault(server, hub, tiny, tmp_path):
    hub.seed("acme/Tiny_Model", tiny("classifier"))
    hub.fail("commit", 503)
    before = process_state()

    release = onnxship.ship("acme/Tiny_Model", out=tmp_path / "out", push="acme/tiny-onnx", threads=1)

    assert process_state() == before
    assert release.manifest.source.revision == hub.repos["acme/Tiny_Model"].head.sha
    repo = hub.repos["acme/tiny-onnx"]
    assert repo.private and len(repo.commits) == 1 and release.published.commit == repo.head.sha
    assert contents(release.folder).items() <= repo.files().items()

    (graph,) = release.manifest.graphs
    assert release.manifest.machine.threads == 1 and graph.timed_shapes["input_ids"] == [1, 64]
    for timing in (graph.pytorch, *(verdict.timing for verdict in graph.variants)):
        assert 0 < timing.p50_ms <= timing.p95_ms and timing.runs >= 20 and timing.load_ms > 0
    assert graph.variants[0].timing.peak_memory_bytes < graph.pytorch.peak_memory_bytes

    (run,) = server.flow_runs("Tiny_Model")
    tries = {name: task["run_count"] for name, task in server.task_runs(run, 7).items()}
    assert tries == dict.fromkeys(STEPS, 1) | {"publish": 2}
    ((key, verdict),) = server.artifacts(run).items()
    assert key == "tiny-model-verdict" and verdict["description"].startswith(f"Use {graph.recommended}: ")
    assert verdict["data"].startswith(f"## Use `{graph.recommended}`")
    assert all(
        it in verdict["data"]
        for it in (release.published.url, release.published.tag, "agreement of logits", "peak memory")
    )
    wait_for(lambda: "onnx/model.onnx passed." in server.everything())

    options = {"out": tmp_path / "out", "push": "acme/tiny-onnx", "copy_to": tmp_path / "app"}
    assert onnxship.ship("acme/Tiny_Model", **options).status == "unchanged" and len(repo.commits) == 1
    assert (tmp_path / "app/model.onnx").read_bytes() == release.recommended.read_bytes()


def test_a_refused_model_is_not_retried_released_or_uploaded(server, hub, tiny, tmp_path):
    before = contents(Steps.of(tiny("classifier"), out=tmp_path / "out").release().folder)
    options = {"variants": "fp32,int8", "budget": {"relative_error": 0}, "push": "acme/refused"}

    with pytest.raises(onnxship.GateRefused) as refused:
        onnxship.ship(tiny("classifier"), out=tmp_path / "out", **options)

    assert refused.value.exit_code == 1 and not refused.value.verdicts[1].passed
    assert hub.repos == {} and contents(tmp_path / "out") == before
    run = server.flow_runs("classifier")[0]
    tasks = server.task_runs(run, 5)
    assert (
        run["state_type"] == "FAILED" and set(tasks) == set(STEPS[:5]) and tasks["verify"]["run_count"] == 1
    )
    verdict = server.artifacts(run)["classifier-verdict"]["data"]
    assert verdict.startswith("## No new release of classifier") and "`onnx/model.onnx` passed." in verdict
    assert all(
        it in verdict for it in ("so it misses by", "2. `--budget int8.relative_error=", "**Missed:**")
    )
    wait_for(lambda: server.logs(run)[-1].startswith("Finished in state"))
    assert server.logs(run)[-2] == str(refused.value) and "Traceback" not in str(server.logs(run))


def test_a_token_that_cannot_write_stops_the_run_before_it_starts(
    server, hub, copy_of, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    with pytest.raises(onnxship.BadInput, match="read"):
        onnxship.ship(copy_of("tagger"), out=tmp_path / "out", push="acme/tagger")
    assert server.flow_runs("tagger") == []


def test_a_crash_is_retried_and_a_hang_is_stopped(server, tmp_path):
    """The first try of the export kills its process, and the second sleeps."""
    marker = tmp_path / "crashed"
    crash = f"(open('{marker}', 'w'), os.kill(os.getpid(), 11))"
    body = f"time.sleep(999) if os.path.exists('{marker}') else {crash}"
    (factory := tmp_path / "factory.py").write_text(
        f"import os, time\ndef build(checkpoint, data):\n    {body}\n"
    )
    (source := tmp_path / "unruly.pt").write_text("Never read.")

    with pytest.raises(onnxship.OutsideFault, match="export was stopped after 12 s"):
        onnxship.ship(source, factory=f"{factory}:build", out=tmp_path / "out", timeout=12)

    (run,) = server.flow_runs("unruly")
    assert server.task_runs(run, 2)["export"]["run_count"] == 2
    assert "was stopped" in server.artifacts(run)["unruly-verdict"]["data"]
    assert not (tmp_path / "out").exists()


def test_a_red_night_ends_with_its_summary_and_keeps_markup_as_text(server, tmp_path, monkeypatch):
    """Called as a worker calls it, which asks the last state for its result."""
    monkeypatch.setenv("ONNXSHIP_CATALOG", str(write_catalog(tmp_path, {"marked": "./<b>*absent*"})))
    command = [sys.executable, "-c", "from onnxship.flows.nightly import nightly; nightly()"]

    log = subprocess.run(command, capture_output=True, text=True, check=False).stderr

    summary, cause = log.rstrip().splitlines()[-2:]
    assert summary.endswith("NightFailed: 1 failed. Failed: marked.") and "TypeError" not in log
    assert cause.startswith("marked: There is no folder")
    verdict = server.artifacts(server.flow_runs("marked")[0])["marked-verdict"]
    assert r"\<b\>\*absent\*" in verdict["data"] and "load-checkpoint failed" in verdict["description"]


def listening_api(session):
    """The address of the server that a run in this session has started, once there is one."""
    for process in processes_of(session):
        with suppress(psutil.Error):
            for socket in process.net_connections():
                if socket.status == psutil.CONN_LISTEN:
                    return f"http://127.0.0.1:{socket.laddr.port}/api"
    return None


def test_the_embedded_server_is_closed_keeps_every_record_and_leaves_no_process(tiny, tmp_path):
    environment = {**os.environ, "PREFECT_HOME": str(tmp_path / "prefect")}
    command = [sys.executable, "-m", "onnxship", "run", tiny("classifier"), "--threads", "1", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True, **pipes) as process:
        api = wait_for(lambda: listening_api(process.pid), 300)
        page = httpx.post(f"{api}/block_documents/filter", headers={"Origin": "http://127.0.0.1:1"})
        rebound = httpx.post(f"{api}/block_documents/filter", headers={"Host": "rebound.example"})
        printed, shown = process.communicate()

    assert process.returncode == 0, shown
    assert page.status_code == rebound.status_code == 401
    assert "access-control-allow-origin" not in page.headers
    assert json.loads(printed)["folder"] == str(tmp_path / "releases/classifier")
    assert "benchmark" in shown and "INFO" not in shown and "Warning" not in shown
    assert processes_of(process.pid) == []
    database = sqlite3.connect(tmp_path / "prefect/prefect.db")
    assert "onnx/model.onnx passed." in str(database.execute("select message from log").fetchall())
    records = database.execute("select name, state_type from task_run")
    assert sorted(records) == sorted((f"{step} classifier", "COMPLETED") for step in STEPS[:6])


def test_a_server_that_is_down_is_an_outside_fault(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{free_port()}/api")
    monkeypatch.setenv("PREFECT_CLIENT_MAX_RETRIES", "0")
    with pytest.raises(onnxship.OutsideFault, match="unset PREFECT_API_URL"):
        onnxship.ship(tiny("classifier"), out=tmp_path / "out")
