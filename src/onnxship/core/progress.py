"""How a step says what it is doing, to whoever listens: the terminal, or a Prefect artifact."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Update:
    step: str = ""
    detail: str = ""
    fraction: float | None = None
    seconds_left: float | None = None
    """Like the fraction, it is of the piece of work at hand or, under `as_one_run`, of the whole run."""

    @property
    def estimate(self) -> str:
        if (left := self.seconds_left or 0) < 1:
            return ""
        return f"about {left:.0f} s left" if left < 100 else f"about {left / 60:.0f} min left"


Listener = Callable[[Update], None]
_listener: ContextVar[Listener] = ContextVar("listener", default=lambda update: None)
_seconds_in_models = 0.0


def send(update: Update) -> None:
    _listener.get()(update)


def report(detail: str, fraction: float | None = None, seconds_left: float | None = None) -> None:
    send(Update(detail=detail, fraction=fraction, seconds_left=seconds_left))


def track(items: Sequence[T], detail: str) -> Iterator[T]:
    started, last = time.monotonic(), float("-inf")
    for done, item in enumerate(items):
        if time.monotonic() - last > 0.5:
            last = time.monotonic()
            left = (last - started) / done * (len(items) - done) if done else 0
            report(detail, done / len(items), left)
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


def as_one_run(shares: Mapping[str, float], usual_seconds: float) -> AbstractContextManager[None]:
    """Give the updates in the block one estimate, and a fraction that never falls.

    `shares` has the steps in their order, each with its usual share of a run's time. The steps that are done
    tell how long this model takes on this machine. Until then, the run is taken to last `usual_seconds`.
    """
    started = step_started = time.monotonic()
    steps, current, reached = list(shares), 0, 0.0

    def of_the_run(update: Update) -> Update:
        nonlocal current, step_started, reached
        now = time.monotonic()
        if update.step in steps[current + 1 :]:
            current, step_started = steps.index(update.step), now
        done, own = sum(shares[step] for step in steps[:current]), shares[steps[current]]
        whole = (step_started - started) / done if done > 0.1 else usual_seconds
        spent = now - step_started
        # A step that overruns is taken to need another quarter of its time.
        in_step = max(whole * own - spent, update.seconds_left or 0, spent / 4)
        left = in_step + (now - started + in_step) * (1 - done - own) / (done + own)
        reached = max(reached, (now - started) / (now - started + left + 1))
        return replace(update, fraction=reached, seconds_left=left)

    return relabelled(of_the_run)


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
