"""`onnxship serve`: the deployments of prefect.yaml, run in place of a work pool, and a server for them."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from threading import Thread
from typing import Any

import httpx
import yaml
from prefect import get_client
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.flows import load_flow_from_entrypoint
from prefect.runner import Runner
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType

from onnxship.core.child import Child
from onnxship.core.errors import BadInput, OnnxshipError, OutsideFault, blaming_input
from onnxship.core.home import CATALOG_VARIABLE, REPORTS_VARIABLE, new_log
from onnxship.core.prune import prune_if_free, store_limit
from onnxship.deployments.connection import STARTUP_SECONDS, check_configured_server
from onnxship.deployments.project import PREFECT_FILE, TEMPLATES
from onnxship.deployments.reports import ADDRESS
from onnxship.flows.lost_runs import end_dead_runs, end_runs_of, watch_for_lost_runs

SECONDS_BETWEEN_LOOKS = 2
ALWAYS = ("onnxship.flows.on_demand.ship_model", "onnxship.flows.rollback.rollback")
WITH_A_CATALOG = ("onnxship.flows.nightly.nightly",)
HOST = "127.0.0.1"


def serve(
    catalog: Path | None, port: int, allowed: Sequence[str], announce: Callable[[str, list[str]], None]
) -> None:
    """Until interrupted. `announce` gets the UI's address and the deployments, once they are ready.

    `allowed` has the host names, other than loopback's, by which our own server may be reached.
    """
    deployments = read_deployments(catalog)
    os.environ.setdefault("PREFECT_FLOWS_HEARTBEAT_FREQUENCY", "30")
    if catalog:
        os.environ[CATALOG_VARIABLE] = str(catalog)
    is_shared = get_current_settings().api.url is not None
    with _some_server(port, allowed) as page:
        # Schedules stay on, so that a night missed while this is down runs when it is back.
        runner = Runner("onnxship", query_seconds=SECONDS_BETWEEN_LOOKS, pause_on_shutdown=False)
        _refuse_pooled(deployments)
        served: list[Any] = [runner.add_deployment(deployment) for deployment in deployments]
        if is_shared:
            watch_for_lost_runs()
        else:
            end_runs_of(served)
        Thread(target=copy_context().run, args=[_keep_ending_dead_runs], daemon=True).start()
        announce(page, [deployment.full_name for deployment in deployments])
        asyncio.run(runner.start())


def _keep_ending_dead_runs() -> None:
    """The runner notices its own processes die, but not the models, steps and files that they leave."""
    while True:
        with suppress(httpx.HTTPError, OnnxshipError):
            if end_dead_runs():
                prune_if_free(store_limit())
        time.sleep(SECONDS_BETWEEN_LOOKS)


def read_deployments(catalog: Path | None) -> list[RunnerDeployment]:
    """From the project's prefect.yaml if it has ours, so that its schedule counts, and else from our own."""
    entrypoints = (*ALWAYS, *(WITH_A_CATALOG if catalog else ()))
    fix = "Correct it, or move it away and run `onnxship init` for a new one."
    for path in ((catalog.parent if catalog else Path()) / PREFECT_FILE, TEMPLATES / PREFECT_FILE):
        with blaming_input(f"{path} cannot be served", fix):
            listed = (yaml.safe_load(path.read_bytes()) or {}).get("deployments") if path.is_file() else []
            if ours := [_deployment(spec) for spec in listed or [] if spec.get("entrypoint") in entrypoints]:
                return ours
    raise AssertionError("the packaged prefect.yaml has no deployments")


def _deployment(spec: dict[str, Any]) -> RunnerDeployment:
    limit = spec.get("concurrency_limit")
    return RunnerDeployment.from_flow(
        load_flow_from_entrypoint(spec["entrypoint"]),
        name=spec["name"],
        schedules=[_schedule(**schedule) for schedule in spec.get("schedules") or []],
        concurrency_limit=ConcurrencyLimitConfig(**limit) if isinstance(limit, dict) else limit,
        entrypoint_type=EntrypointType.MODULE_PATH,
        **{key: spec[key] for key in ("description", "parameters", "triggers", "tags") if key in spec},
    )


def _schedule(**spec: Any) -> dict[str, Any]:
    outer = {key: spec.pop(key) for key in ("active", "parameters", "slug") if key in spec}
    return {"schedule": spec, "active": True} | outer


@contextmanager
def _some_server(port: int, allowed: Sequence[str]) -> Iterator[str]:
    if url := check_configured_server():
        yield get_current_settings().ui_url or url
        return
    with loopback_server(port, allowed) as url, temporary_settings({PREFECT_API_URL: url}):
        # For the runs, which are processes of their own.
        os.environ.update({"PREFECT_API_URL": url, REPORTS_VARIABLE: ADDRESS})
        yield url.removesuffix("/api")


def _refuse_pooled(deployments: list[RunnerDeployment]) -> None:
    with get_client(sync_client=True) as client:
        for deployment in deployments:
            with suppress(ObjectNotFound):
                if pool := client.read_deployment_by_name(deployment.full_name).work_pool_name:
                    raise BadInput(
                        f"The work pool '{pool}' runs {deployment.full_name} here, and serving would "
                        f"replace it. Start a worker instead: prefect worker start --pool {pool} --limit 1"
                    )


@contextmanager
def loopback_server(port: int, allowed: Sequence[str]) -> Iterator[str]:
    """Gives its API's address. A child restarts it if it dies, and does not let it outlive this process."""
    _check_free(port)
    url, log = f"http://{HOST}:{port}/api", new_log("prefect-server")
    environment = {
        "PREFECT_API_URL": url,
        # The UI then asks the origin that it was loaded from, be that localhost, a tunnel or a proxy.
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default the leases on slots are in memory. A restart would then end the runs that hold one.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
    }
    with Child(log=log, environment=environment) as child:
        child.start("the Prefect server", _run_server, port, allowed)
        deadline = time.monotonic() + STARTUP_SECONDS
        while not _answers(url):
            if not child.is_alive or time.monotonic() > deadline:
                raise OutsideFault(f"The Prefect server did not start. Its log is in {log}")
            time.sleep(0.25)
        yield url


def _check_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = error.strerror.partition(" (")[0] if error.strerror else error
        raise BadInput(
            f"Port {port} cannot be used ({cause}). Choose another --port or, if a Prefect server is there, "
            f"set PREFECT_API_URL=http://{HOST}:{port}/api."
        ) from None


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success
    return False


def _run_server(port: int, allowed: Sequence[str]) -> None:
    # Ctrl-C reaches the whole group, and the server must stay until the runs have reported their end.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    command = [sys.executable, "-m", "onnxship.deployments.webserver", HOST, str(port), *allowed]
    while True:
        started, code = time.monotonic(), subprocess.call(command)
        if code >= 0 and time.monotonic() - started < STARTUP_SECONDS:  # It cannot start, and was not killed.
            sys.exit(code)
        time.sleep(1)
