"""A real Prefect server on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import psutil


@dataclass
class Server:
    url: str

    def post(self, route, **body):
        return httpx.post(f"{self.url}/{route}", json=body, timeout=30).raise_for_status().json()

    def flow_runs(self, name):
        return self.post("flow_runs/filter", flow_runs={"name": {"any_": [name]}}, sort="START_TIME_DESC")

    def task_runs(self, flow_run, count):
        """`{task name: run}`. The server records them in the background, so this waits for `count`."""

        def finished():
            runs = self.post("task_runs/filter", flow_runs={"id": {"any_": [flow_run["id"]]}})
            final = [run for run in runs if run["state_type"] in ("COMPLETED", "FAILED")]
            return len(final) >= count and {run["name"].split()[0]: run for run in runs}

        return wait_for(finished)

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
        try:
            return httpx.get(f"{server.url}/health").is_success
        except httpx.TransportError:
            return False

    try:
        wait_for(answers, seconds=300)
        yield server
    finally:
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
        process.wait()
