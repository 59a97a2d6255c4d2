"""Clocks that allow for runtimes in other processes, such as a browser."""

import time

_waited = _worked = 0.0


def note_remote_call(waited: float, worked: float) -> None:
    """This process `waited` so many seconds for an answer, of which the runtime `worked` so many."""
    global _waited, _worked
    _waited, _worked = _waited + waited, _worked + worked


def model_seconds() -> float:
    """The wall clock without the time that tensors take to travel to a runtime, which no user pays."""
    return time.perf_counter() - _waited + _worked


def processor_seconds() -> float:
    """This process's CPU time, and the time that it waited for runtimes."""
    return time.process_time() + _waited
