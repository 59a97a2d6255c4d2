"""What all tasks share: the step runs in a child process, and is retried only if that can help."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

from prefect import State, Task, get_run_logger
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run, task_run
from prefect.settings import get_current_settings

from onnxship.core import progress
from onnxship.core.child import Child, has_imported, log_to, memory_in_use
from onnxship.core.credentials import VARIABLES, not_in_environment
from onnxship.core.errors import RETRY_DELAYS, BadInput, TransientFault
from onnxship.core.home import LOG_VARIABLE, home
from onnxship.core.machine import take_turn
from onnxship.settings import Settings
from onnxship.tasks.cancellation import RunCancelled, cancellable, ending_as_cancelled, stop_if_cancelled

P = ParamSpec("P")
T = TypeVar("T")
Turn = Literal["shared", "alone"]

# The libraries alone take about half of this memory. A child that holds more is keeping a model alive.
MOST_MEMORY_TO_HAND_ON = 1 << 30
_idle: ContextVar[list[Child] | None] = ContextVar("idle_child", default=None)
latest_task_runs: deque[str] = deque(maxlen=50)
TOKEN_BLOCK, CREDENTIALS_BLOCK = "onnxship-hub-token", "onnxship-credentials"


def step_task(name: str, subject: str = "{settings.label}") -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Prefect's cache is off: it would report a hit whose files are gone, which our store notices."""

    def as_task(function: Callable[P, T]) -> Callable[P, T]:
        task = Task(
            ending_as_cancelled(function),
            name=name,
            task_run_name=f"{name} {subject}",
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=_can_heal,
            cache_policy=NO_CACHE,
            persist_result=False,
        )

        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            if isinstance(result := task(*args, **kwargs), State):
                raise RunCancelled
            return result

        return run

    return as_task


@contextmanager
def running_steps() -> Iterator[None]:
    """Around a flow's steps: Cancel stops them, and they share a child.

    Handing the child on saves each step the seconds of its imports. It goes on to the night's next model
    too, unless a model has been loaded in it.
    """
    outer = _idle.get()
    idle = [outer.pop()] if outer else []
    token = _idle.set(idle)
    try:
        with cancellable():
            yield
        with suppress(TransientFault):  # The child may have been killed since its last step.
            if outer is not None and idle and not idle[0].call("a check", has_imported, "torch"):
                outer.append(idle.pop())
    finally:
        _idle.reset(token)
        for child in idle:
            child.close()


def next_child(log: Path) -> Child:
    """The one that the last step handed on, or else a new one."""
    return idle.pop() if (idle := _idle.get()) else Child(log=log, environment=stored_credentials())


def isolated(step: Callable[..., T], *inputs: object, settings: Settings, turn: Turn | None = "shared") -> T:
    """Call `step(*inputs, settings)` in a child. Waiting for the machine does not count against the limit.

    A step that only waits for the network takes no `turn`.
    """
    name, idle = task_run.task_name, _idle.get()
    log = Path(os.environ.get(LOG_VARIABLE) or home() / "logs" / f"{settings.label}-{flow_run.id}.log")
    get_run_logger().info("Library output goes to %s", log)
    latest_task_runs.append(task_run.id)
    with progress.step(name), ExitStack() as turns, ExitStack() as cleanup:
        if turn and not turns.enter_context(take_turn(alone=turn == "alone", meanwhile=stop_if_cancelled)):
            get_run_logger().warning("Another run is still at work. The timings of both may be disturbed.")
        stop_if_cancelled(at_once=True)
        child = cleanup.enter_context(next_child(log))
        child.while_waiting = stop_if_cancelled
        child.call(name, log_to, log)
        result = child.call(name, step, *inputs, settings, timeout=settings.timeout)
        if idle is not None and child.call(name, memory_in_use) < MOST_MEMORY_TO_HAND_ON:
            cleanup.pop_all()
            idle.append(child)
        return result


def will_be_retried(error: Exception) -> bool:
    return isinstance(error, TransientFault) and task_run.run_count <= len(RETRY_DELAYS)


def _can_heal(task: Task[Any, Any], run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientFault)


def stored_credentials() -> dict[str, str]:
    """Those in Prefect's Secret blocks. They go to children in their environment, and nowhere else.

    The environment wins over a block, and the Hub's block over its saved login.
    """
    if not get_current_settings().api.url:
        return {}
    stored = _secret(CREDENTIALS_BLOCK) or {}
    if not (isinstance(stored, dict) and stored.keys() <= set(VARIABLES)):
        raise BadInput(
            f"The Secret block {CREDENTIALS_BLOCK} must be a JSON object, with keys from: "
            f"{', '.join(VARIABLES)}."
        )
    found = not_in_environment(stored)
    if not os.environ.get("HF_TOKEN") and (token := _secret(TOKEN_BLOCK)):
        found["HF_TOKEN"] = token
    return {name: str(value).strip() for name, value in found.items()}


def _secret(block: str) -> Any:
    try:
        secret: Any = Secret.load(block, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        return None
    return secret.get()
