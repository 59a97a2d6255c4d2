"""A file that is open in a runtime which cannot share our process. `worker.py` is the other side."""

import subprocess
import time
import weakref
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from onnxship.core import clock, progress
from onnxship.core.child import GRACE_SECONDS, child_environment
from onnxship.core.tensors import Array, Tensors
from onnxship.runtimes.worker import pack, unpack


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
            outputs, seconds = self._ask(pack({name: inputs[name] for name in self.facts["inputs"]}))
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
