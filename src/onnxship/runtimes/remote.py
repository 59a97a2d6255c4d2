"""Runtimes that cannot share our process: fetching one with a package manager, and opening a file in it.

`worker.py` is the other side of a session.
"""

import os
import shutil
import subprocess
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from filelock import FileLock

from onnxship.core import clock, progress
from onnxship.core.child import GRACE_SECONDS, child_environment
from onnxship.core.errors import BadInput
from onnxship.core.home import home
from onnxship.core.tensors import Array, Tensors
from onnxship.runtimes.worker import pack, unpack

LONGEST_DOWNLOAD = 600


class RemoteSession:
    """Its process ends when it is dropped. What goes wrong there is raised here as a `RuntimeError`."""

    def __init__(self, command: Sequence[str | Path], **options: object) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                env=child_environment(),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        weakref.finalize(self, _close, self._connection, process)
        self.facts: dict[str, Any] = self._ask(options)

    def __call__(self, inputs: Mapping[str, Array]) -> Tensors:
        started = time.perf_counter()
        with progress.running_samples():
            names = [*self.facts["inputs"], *filter(inputs.__contains__, self.facts.get("optional", ()))]
            outputs, seconds = self._ask(pack({name: inputs[name] for name in names}))
        clock.note_remote_call(time.perf_counter() - started, seconds)
        return unpack(outputs)

    def _ask(self, message: object) -> Any:
        try:
            self._connection.send(message)
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            answer = "the runtime crashed"
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer


def _close(connection: Connection, process: subprocess.Popen[bytes]) -> None:
    """A worker that sees the connection end tidies up. One that is still busy is killed."""
    connection.close()
    try:
        process.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def cached_runtime(name: str) -> Path:
    return home() / "runtimes" / name


def fetch_once(folder: Path, fill: Callable[[Path], None]) -> None:
    """The folder appears whole or not at all."""
    aside = folder.with_name(f"{folder.name}.partial")
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if folder.exists():
            return
        progress.report(f"fetching {folder.name}")
        shutil.rmtree(aside, ignore_errors=True)
        aside.mkdir()
        try:
            fill(aside)
            aside.rename(folder)
        finally:
            shutil.rmtree(aside, ignore_errors=True)


def download(command: list[str | Path], failure: str, defaults: Mapping[str, str] | None = None) -> None:
    """Run a package manager. Its output, which may name a private registry, goes only to the log.

    `defaults` are environment variables that the user's own override.
    """
    environment = {**(defaults or {}), **os.environ}
    try:
        subprocess.run(
            command, check=True, env=environment, stdin=subprocess.DEVNULL, timeout=LONGEST_DOWNLOAD
        )
    except subprocess.SubprocessError:
        raise BadInput(failure) from None
