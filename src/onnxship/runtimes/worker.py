"""The far side of a `RemoteSession`: a process that holds one file open, and answers feeds.

Run as a script, it serves the ONNX Runtime of its own environment. That may be an old one with another NumPy
and without onnxship, so this file imports neither onnxship nor anything that pickles differently there.
"""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

Packed = dict[str, tuple[str, tuple[int, ...], bytes]]
"""Each tensor's NumPy type, shape and bytes."""
Opened = tuple[dict[str, Any], Callable[[Packed], tuple[Packed, float]]]
"""Facts such as the file's `inputs`, and the function that gives its outputs and the seconds they took."""


def pack(tensors: Mapping[str, Any]) -> Packed:
    packed = {}
    for name, array in tensors.items():
        array = array.astype(str) if (is_text := array.dtype.kind in "OU") else array
        packed[name] = array.dtype.str if is_text else array.dtype.name, array.shape, array.tobytes()
    return packed


def unpack(packed: Packed) -> dict[str, Any]:
    import numpy as np

    return {name: np.frombuffer(data, dtype).reshape(shape) for name, (dtype, shape, data) in packed.items()}


def serve(opening: Callable[..., AbstractContextManager[Opened]]) -> None:
    """The first message has the arguments of `opening`, and each later one a feed. Errors go as text."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides.
    connection = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError), _reporting(connection), opening(**connection.recv()) as opened:
        facts, run = opened
        connection.send(facts)
        while True:
            feed = connection.recv()
            with _reporting(connection):
                connection.send(run(feed))


@contextmanager
def _reporting(connection: Connection) -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise
    except Exception as error:
        connection.send(str(error) or type(error).__name__)


@contextmanager
def _onnx_runtime(path: str | None, threads: int, operators: str | None = None) -> Iterator[Opened]:
    import onnxruntime as ort

    def run(feed: Packed) -> tuple[Packed, float]:
        inputs, started = unpack(feed), time.perf_counter()
        outputs, seconds = session.run(None, inputs), time.perf_counter() - started
        names = [tensor.name for tensor in session.get_outputs()]
        return pack(dict(zip(names, outputs, strict=True))), seconds

    facts = {"version": ort.__version__}
    if path:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if operators:
            options.register_custom_ops_library(operators)
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        facts["inputs"] = [tensor.name for tensor in session.get_inputs()]
        facts["optional"] = [tensor.name for tensor in session.get_overridable_initializers()]
    yield facts, run


if __name__ == "__main__":
    serve(_onnx_runtime)
