"""How a step says what it is doing, to whoever listens: the terminal, or a Prefect artifact."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Update:
    step: str = ""
    detail: str = ""
    fraction: float | None = None
    estimate: str = ""
    """How long this part of the step may still take, as in "about 40 s left"."""


Listener = Callable[[Update], None]
_listener: ContextVar[Listener] = ContextVar("listener", default=lambda update: None)
_seconds_in_models = 0.0


def send(update: Update) -> None:
    _listener.get()(update)


def report(detail: str, fraction: float | None = None, estimate: str = "") -> None:
    send(Update(detail=detail, fraction=fraction, estimate=estimate))


def time_left(seconds: float) -> str:
    return f"{seconds:.0f} s left" if seconds < 100 else f"{seconds / 60:.0f} min left"


def track(items: Sequence[T], detail: str) -> Iterator[T]:
    started, last = time.monotonic(), float("-inf")
    for done, item in enumerate(items):
        if time.monotonic() - last > 0.5:
            last = time.monotonic()
            left = (last - started) / done * (len(items) - done) if done else 0
            report(detail, done / len(items), f"about {time_left(left)}" if left >= 1 else "")
        yield item


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def observed(observer: Listener) -> Iterator[None]:
    """Show the updates sent inside the block to `observer` too."""
    outer = _listener.get()

    def relay(update: Update) -> None:
        outer(update)
        observer(update)

    with listening(relay):
        yield


@contextmanager
def relabelled(change: Callable[[Update], Update]) -> Iterator[None]:
    outer = _listener.get()
    with listening(lambda update: outer(change(update))):
        yield


@contextmanager
def step(name: str) -> Iterator[None]:
    """Label the updates sent inside the block."""
    with relabelled(lambda update: replace(update, step=name)):
        report("")
        yield


@contextmanager
def running_samples() -> Iterator[None]:
    """Count the block as time in a model: the part of a run that grows with the data."""
    global _seconds_in_models
    started = time.monotonic()
    try:
        yield
    finally:
        _seconds_in_models += time.monotonic() - started


def seconds_in_models() -> float:
    return _seconds_in_models
