"""A Prefect server with its UI, on loopback, for as long as `onnxship serve` runs."""

import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import httpx

from onnxship.core.child import Child
from onnxship.core.errors import BadInput, OutsideFault
from onnxship.core.home import new_log
from onnxship.deployments.connection import STARTUP_SECONDS

HOST = "127.0.0.1"


@contextmanager
def loopback_server(port: int, allowed: Sequence[str]) -> Iterator[str]:
    """The address of its API. A child restarts it if it dies, and does not let it outlive this process."""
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
