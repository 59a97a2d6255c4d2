"""A real Prefect server on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import uuid4

import httpx
import psutil

FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


@dataclass
class Server:
    url: str

    def post(self, route, **body):
        """A 503 means that SQLite is busy, and Prefect's own client tries again too."""

        def answer():
            response = httpx.post(f"{self.url}/{route}", json=body, timeout=30)
            return response.status_code != 503 and response

        return wait_for(answer).raise_for_status().json()

    def get(self, route):
        return httpx.get(f"{self.url}/{route}", timeout=30).raise_for_status().json()

    def answers(self):
        try:
            return httpx.get(f"{self.url}/health").is_success
        except httpx.TransportError:
            return False

    def start(self, deployment, **parameters):
        found = self.get(f"deployments/name/{deployment}")
        return self.post(f"deployments/{found['id']}/create_flow_run", parameters=parameters)

    def state(self, flow_run):
        return self.get(f"flow_runs/{flow_run['id']}")["state"]

    def ended(self, flow_run, seconds=600):
        """The run's last state, once it has one."""
        wait_for(lambda: self.state(flow_run)["type"] in FINAL, seconds)
        return self.state(flow_run)

    def cancel(self, flow_run):
        """As the UI's button does."""
        self.post(f"flow_runs/{flow_run['id']}/set_state", state={"type": "CANCELLING"})

    def subflows(self, flow_run):
        inside = {"parent_flow_run_id": {"any_": [flow_run["id"]]}}
        return self.post("flow_runs/filter", flow_runs=inside, sort="EXPECTED_START_TIME_ASC")

    def runs_of(self, deployment):
        chosen = {"id": {"any_": [self.get(f"deployments/name/{deployment}")["id"]]}}
        return self.post("flow_runs/filter", deployments=chosen, sort="EXPECTED_START_TIME_ASC")

    def emit(self, name, resource, **payload):
        event = {"event": name, "resource": {"prefect.resource.id": resource}, "payload": payload}
        stamp = {"id": str(uuid4()), "occurred": datetime.now(UTC).isoformat()}
        httpx.post(f"{self.url}/events", json=[event | stamp], timeout=30).raise_for_status()

    def events(self, name):
        return self.post("events/filter", filter={"event": {"name": [name]}})["events"]

    @contextmanager
    def secret(self, name, value):
        kind = self.get("block_types/slug/secret")["id"]
        schema = self.post("block_schemas/filter", block_schemas={"block_type_id": {"any_": [kind]}})[0]["id"]
        block = self.post(
            "block_documents/", name=name, data={"value": value}, block_type_id=kind, block_schema_id=schema
        )
        try:
            yield
        finally:
            httpx.delete(f"{self.url}/block_documents/{block['id']}")

    def everything(self):
        """The runs with their parameters, the logs and the artifacts, as text."""
        pages = []
        for kind in ("flow_runs", "task_runs", "logs", "artifacts"):
            offset = 0
            while page := self.post(f"{kind}/filter", offset=offset):
                pages.append(page)
                offset += len(page)
        return str(pages)

    def flow_runs(self, name):
        return self.post("flow_runs/filter", flow_runs={"name": {"any_": [name]}}, sort="START_TIME_DESC")

    def task_runs(self, flow_run, count):
        """`{task name: run}`. The server records them in the background, so this waits for `count`."""

        def finished():
            runs = self.post("task_runs/filter", flow_runs={"id": {"any_": [flow_run["id"]]}})
            final = [run for run in runs if run["state_type"] in ("COMPLETED", "FAILED")]
            return len(final) >= count and {run["name"].split()[0]: run for run in runs}

        return wait_for(finished)

    def logs(self, flow_run):
        """Its messages and those of its tasks, in order."""
        return [
            it["message"] for it in self.post("logs/filter", logs={"flow_run_id": {"any_": [flow_run["id"]]}})
        ]

    def artifacts(self, flow_run):
        found = self.post("artifacts/filter", artifacts={"flow_run_id": {"any_": [flow_run["id"]]}})
        return {artifact["key"]: artifact for artifact in found}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition} did not come true"
        time.sleep(0.2)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_server(home):
    port = free_port()
    server = Server(f"http://127.0.0.1:{port}/api")
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    with (home / "server.log").open("w") as log:
        environment = {**os.environ, "PREFECT_HOME": str(home), "PREFECT_API_URL": server.url}
        process = subprocess.Popen([*command, "--no-ui"], env=environment, stdout=log, stderr=log, cwd=home)

    def answers():
        assert process.poll() is None, (home / "server.log").read_text()
        return server.answers()

    try:
        wait_for(answers, seconds=300)
        yield server
    finally:
        kill_tree(process)


def kill_tree(process):
    """As a power cut would."""
    if process.poll() is None:
        for member in (psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def processes_of(session):
    """What still runs of a process that was started with `start_new_session`."""
    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and os.getsid(process.pid) == session:
                found.append(process)
    return found


def assert_reads_as_cancelled(server, flow_run):
    """For a model's run that was cancelled in its export."""
    own = {"id": {"any_": [flow_run["id"]]}}

    def states():
        return {
            it["name"].split()[0]: it["state_type"] for it in server.post("task_runs/filter", flow_runs=own)
        }

    wait_for(lambda: states().get("export") in FINAL)
    assert states() == {"load-checkpoint": "COMPLETED", "export": "CANCELLED"}
    (verdict,) = server.artifacts(flow_run).values()
    assert "was cancelled in the step export" in verdict["data"]
    wait_for(lambda: "Cancelled" in str(server.logs(flow_run)))
    logs = str(server.logs(flow_run))
    assert not any(word in logs for word in ("Crash", "aborted", "Traceback")), logs
