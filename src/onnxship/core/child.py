"""Run functions in a child process, so that time limits, crashes and memory are handled for real.

Children stay in our process group, and end themselves when their parent is gone.
"""

import faulthandler
import gc
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

import psutil

from onnxship.core import progress
from onnxship.core.errors import OnnxshipError, OutsideFault, TransientFault, explained

T = TypeVar("T")

DEFAULT_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # At its default of 7, each of our own tries would wait four minutes for a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    # The delays double from 2 s, so a run waits about four minutes for a server that is restarting.
    "PREFECT_CLIENT_MAX_RETRIES": "7",
    # PyTorch's threads spin while they wait. At the default, a busy machine slows it several times over.
    "GOMP_SPINCOUNT": "3000",
    # Huge pages for large arrays. With small ones, a fifth of a speech model's time goes to page faults.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
FIXED_ENVIRONMENT = {"PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
GRACE_SECONDS = 10


def child_environment(changes: Mapping[str, str] | None = None) -> dict[str, str]:
    return {**DEFAULT_ENVIRONMENT, **os.environ, **(changes or {}), **FIXED_ENVIRONMENT}


class Child:
    """A fresh interpreter that runs the functions it is sent. What it prints goes to `log`."""

    def __init__(self, *, log: Path | None = None, environment: Mapping[str, str] | None = None) -> None:
        self.while_waiting: Callable[[], None] = lambda: None
        """Called about once a second. What it raises ends the wait."""
        self._name = ""
        self._busy = False
        self._descendants: set[psutil.Process] = set()
        self._connection, theirs = Pipe()
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
        with theirs, log.open("ab") if log else nullcontext() as output:
            self._process = subprocess.Popen(
                # -P keeps the user's own tasks.py or tokenize.py from shadowing a module.
                [sys.executable, "-P", "-m", "onnxship.core.child", str(theirs.fileno())],
                env=child_environment(environment),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._note_descendants()
        if self._busy:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS)
        self._process.kill()
        self._process.wait()
        self._connection.close()
        _kill(self._descendants)

    def call(self, name: str, function: Callable[..., T], *args: object, timeout: float | None = None) -> T:
        """`name` is what messages call this piece of work."""
        self.start(name, function, *args)
        return self.result(timeout)

    def start(self, name: str, function: Callable[..., object], *args: object) -> None:
        self._name, self._busy = name, True
        with suppress(ConnectionError):  # `result` reports the crash.
            self._connection.send((name, function, args))

    def result(self, timeout: float | None = None) -> Any:
        deadline = time.monotonic() + (timeout or float("inf"))
        try:
            while isinstance(message := self._receive(deadline), progress.Update):
                self._note_descendants()
                progress.send(message)
        except (EOFError, ConnectionError):
            raise self._crash() from None
        except TimeoutError:
            raise OutsideFault(
                f"{self._name} was stopped after {timeout:g} s. If it needs longer, raise --timeout."
            ) from None
        self._busy = False
        if isinstance(message, OnnxshipError):
            raise message
        return message

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def _receive(self, deadline: float) -> Any:
        while (left := deadline - time.monotonic()) > 0:
            self.while_waiting()
            if self._connection.poll(min(left, 1)):
                return self._connection.recv()
            if not self.is_alive and not self._connection.poll():
                raise EOFError
        raise TimeoutError

    def _crash(self) -> TransientFault:
        code = self._process.wait()
        how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        fix = "It may have run out of memory" if code == -signal.SIGKILL else "The log shows where"
        return TransientFault(f"The process for {self._name} {how}. {fix}.")

    def _note_descendants(self) -> None:
        """Once a child has crashed, what it started can no longer be found through it."""
        if self.is_alive:
            with suppress(psutil.Error):
                self._descendants.update(psutil.Process(self._process.pid).children(recursive=True))


def memory_in_use() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss


def has_imported(module: str) -> bool:
    return module in sys.modules


def log_to(log: Path) -> None:
    """Send this process's output to `log`, for a child that is handed on to another run."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _serve(connection: Connection) -> NoReturn:
    os.set_inheritable(connection.fileno(), False)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides.
    faulthandler.enable()
    gc.set_threshold(100_000)  # At the default, importing and tracing spend seconds in the collector.
    logger = logging.getLogger("onnxship")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    requests: queue.Queue[tuple[str, Callable[..., object], tuple[object, ...]]] = queue.Queue()

    def listen() -> None:
        try:
            while True:
                requests.put(connection.recv())
        except (EOFError, ConnectionError):
            _kill(psutil.Process().children(recursive=True))
        except Exception:
            logger.exception("Could not read the request")
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        name, function, args = requests.get()
        try:
            with explained(name), progress.listening(connection.send):
                connection.send(function(*args))
        except OnnxshipError as error:
            connection.send(error)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
