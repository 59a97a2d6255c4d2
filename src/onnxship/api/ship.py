"""`onnxship.ship()`: run the flow in a child process, or hand its options to a deployment."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, overload

from onnxship.api.snapshot import Saveable, live_model
from onnxship.core import progress
from onnxship.core.child import Child
from onnxship.core.errors import BadInput, GateRefused, OnnxshipError, TransientFault, explained
from onnxship.core.home import new_log
from onnxship.core.machine import take_turn
from onnxship.deployments import session
from onnxship.publish.last_words import LastWords
from onnxship.release.default_folder import default_folder, named_folder
from onnxship.release.result import HandedOff, Release
from onnxship.settings import Settings
from onnxship.settings.destination import kind_of

NUMBERS_AS_TEXT = ("max_samples", "max_length", "search_seconds")
"""A form cannot leave a number empty, so these fields take text."""
OF_THE_FILES = ("task", "revision", "data", "target", "variants", "budget", "opset")
OF_THE_RELEASE = ("out", "push", "public", "allow", "force")
FIELDS = (*OF_THE_FILES, *OF_THE_RELEASE, *NUMBERS_AS_TEXT)
"""The options that the on-demand deployment's form has."""


@overload
def ship(
    source: str | Path | Saveable, tokenizer: Saveable | None = ..., *, deployment: None = ..., **options: Any
) -> Release: ...


@overload
def ship(
    source: str | Path | Saveable, tokenizer: Saveable | None = ..., *, deployment: str, **options: Any
) -> HandedOff: ...


def ship(
    source: str | Path | Saveable,
    tokenizer: Saveable | None = None,
    *,
    deployment: str | None = None,
    **options: Any,
) -> Release | HandedOff:
    """Take a checkpoint folder, a Hub id or a live model to a verified ONNX release.

    The options are those of `onnxship run`, with underscores. A live model comes with its `tokenizer`, or
    its processor. With `deployment`, as in "ship-model/on-demand", a worker does the work and this returns
    at once. Raises an `OnnxshipError` if there is no release. Prefect and torch run in other processes, so
    the caller's state is left as it was.
    """
    if not isinstance(source, str | os.PathLike):
        with live_model(source, tokenizer, options, keep=deployment is not None) as folder:
            return ship(folder, deployment=deployment, **options)
    if tokenizer is not None:
        raise BadInput("A tokenizer goes with a live model. A checkpoint folder or a Hub id has its own.")

    caller = session.current_caller()
    if deployment is not None:
        form = fill_form(source, options)
        with flow_process("hand-off", caller.environment) as (child, _):
            child.result()
            return child.call("the hand-off", session.hand_off, deployment, form, caller.flow_run)

    settings = Settings.parse({"source": source, **options})
    usual = settings.folder
    if settings.out:
        place = named_folder(settings.out, settings.source)
    else:
        place = default_folder(Path("releases").resolve(), settings.source)
    # The flow says what is live itself, unless its process is interrupted or lost.
    last_words = LastWords(settings.push).on_failure()
    with last_words, place as folder, flow_process(settings.label, caller.environment) as (child, log):
        settings = settings.model_copy(update={"out": folder.resolve()})
        _preflight(settings.model_copy(update={"force": False}), child, log)
        release = child.call("the flow", session.run_model, settings, caller.flow_run)
    if settings.folder != usual:
        release.warnings.append(
            f"{usual} holds another model's release, so this one is in {folder}. "
            "To replace a release, name its folder with --out."
        )
    return release


@contextmanager
def flow_process(label: str, environment: Mapping[str, str]) -> Iterator[tuple[Child, Path]]:
    """A child that has begun to import Prefect, and its log. Await its `result` before the next call."""
    log = new_log(label)
    try:
        with explained("onnxship"), Child(log=log, environment=environment) as child:
            child.start("importing Prefect", session.prepare_process, log)
            yield child, log
    except (BadInput, GateRefused):
        raise
    except OnnxshipError as error:
        error.add_note(f"The log is in {log}")
        raise


def _preflight(settings: Settings, flow: Child, log: Path) -> None:
    """Report bad input before Prefect starts, which can take half a minute. Retries are left to the flow."""
    from onnxship.publish.preflight import preflight

    try:
        with progress.step("checks"), take_turn(alone=False), Child(log=log) as child:
            child.call("checking the input", preflight, settings, timeout=settings.timeout)
    except TransientFault:
        pass
    except BadInput:
        # What a server refused may be open to the login in a Secret block, which only the flow can read.
        asks_the_hub = not settings.is_local or settings.hub_repo
        asks_another = settings.push and kind_of(settings.push) in ("bucket", "mlflow")
        if not (asks_another or (asks_the_hub and not os.environ.get("HF_TOKEN"))):
            raise
        flow.result()
        if not flow.call("looking for credentials", session.has_stored_credentials):
            raise
        return
    flow.result()


def fill_form(source: str | Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as the on-demand deployment takes them: flat, with no lists or mappings."""
    settings = Settings.parse({"source": source, **options})
    given = [name for name, value in options.items() if value is not None]
    if others := [name for name in given if name not in FIELDS]:
        raise BadInput(
            f"A deployment does not take {', '.join(others)}, only {', '.join(FIELDS)}. "
            "Leave out deployment=, or give the model an entry in the catalog."
        )
    if settings.revision:  # The revision may have come as a part of the source.
        given.append("revision")
    form = {name: _flat(value) for name, value in settings.pick("source", *given).items()}
    form |= {name: str(form[name]) for name in NUMBERS_AS_TEXT if name in form}
    if "out" in given:  # The worker finds this one under its own output root.
        form["out"] = str(options["out"])
    return form


def _flat(value: object) -> object:
    if isinstance(value, dict):
        return ",".join(f"{name}={number!r}" for name, number in value.items())
    return ",".join(value) if isinstance(value, list) else value
