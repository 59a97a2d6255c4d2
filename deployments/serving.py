"""The deployments of prefect.yaml, run by this process in place of a work pool."""

import asyncio
import os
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

from onnxship.core.errors import BadInput, OnnxshipError, blaming_input
from onnxship.core.home import CATALOG_VARIABLE
from onnxship.core.prune import prune_if_free, store_limit
from onnxship.deployments.connection import check_configured_server
from onnxship.deployments.project import PREFECT_FILE, TEMPLATES
from onnxship.deployments.server import loopback_server
from onnxship.flows.lost_runs import end_dead_runs, end_runs_of, watch_for_lost_runs

SECONDS_BETWEEN_LOOKS = 2
ALWAYS = ("onnxship.flows.on_demand.ship_model", "onnxship.flows.rollback.rollback")
WITH_A_CATALOG = ("onnxship.flows.nightly.nightly",)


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
        os.environ["PREFECT_API_URL"] = url  # For the runs, which are processes of their own.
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
