"""The machine that we measure on, and the locks by which its processes share it or have it alone."""

import fcntl
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

import psutil

from onnxship.core import progress
from onnxship.core.manifest import Machine

# Not the store or TMPDIR: every user and every store on the machine must meet at the same files.
LOCKS = Path("/tmp")
# In seconds. One slow or hung run must not hold up all the others.
LONGEST_WAIT = 300
INT8_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")
SECONDS_BETWEEN_TRIES = 0.05


def thread_count(requested: int | None) -> int:
    physical = psutil.cpu_count(logical=False) or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else physical
    return requested or min(physical, allowed)


def describe_machine(threads: int | None) -> Machine:
    facts = _linux_cpu_facts()
    flags = (facts.get("flags") or facts.get("Features") or "").split()
    return Machine(
        cpu=facts.get("model name") or platform.processor() or platform.machine(),
        features=[feature for feature in INT8_FEATURES if feature in flags],
        threads=thread_count(threads),
    )


def _linux_cpu_facts() -> dict[str, str]:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


@contextmanager
def take_turn(*, alone: bool, meanwhile: Callable[[], None] = lambda: None) -> Iterator[bool]:
    """Steps share the machine; a benchmark has it alone. Gives False to one that goes on without its turn.

    Everyone enters through the door, and a waiting benchmark holds it shut, so that a stream of
    other steps cannot keep it waiting for ever.
    """
    waiting = "waiting for another onnxship run: a benchmark needs the machine to itself"
    take = partial(acquire, waiting=waiting, until=time.monotonic() + LONGEST_WAIT, meanwhile=meanwhile)
    with _lock_file("onnxship-machine.lock") as room:
        with _lock_file("onnxship-door.lock") as door:
            take(door, alone=True)
            has_turn = take(room, alone=alone)
        yield has_turn


@contextmanager
def _lock_file(name: str) -> Iterator[int]:
    path = LOCKS / name
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    with path.open() as file:
        yield file.fileno()


def acquire(
    descriptor: int, *, alone: bool, waiting: str, until: float, meanwhile: Callable[[], None] = lambda: None
) -> bool:
    """Lock the open file until it is closed. False if `time.monotonic()` reaches `until` first.

    If there is a wait, `waiting` is reported. What `meanwhile` raises ends it.
    """
    for tries in count():
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= until:
                break
            if not tries:
                progress.report(waiting)
            meanwhile()
            time.sleep(SECONDS_BETWEEN_TRIES)
    return False


def is_locked(path: Path) -> bool:
    """Whether a living process holds a lock on the file."""
    try:
        with suppress(FileNotFoundError), path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
