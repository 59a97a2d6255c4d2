"""The per-model flow."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prefect import flow

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import OnnxshipError
from onnxship.core.integrity import read_manifest
from onnxship.core.store import in_use
from onnxship.flows.lost_runs import mark_alive
from onnxship.publish.last_words import LastWords, ask_what_is_live
from onnxship.publish.plan import ReleasePlan
from onnxship.release.app_folder import copy_to_app
from onnxship.release.assembly import Results, staged_release
from onnxship.release.result import Release
from onnxship.release.sentences import what_was_in
from onnxship.settings import Settings
from onnxship.tasks.artifacts import show_release, tracked
from onnxship.tasks.isolation import running_steps, stored_credentials
from onnxship.tasks.steps import (
    benchmark,
    export,
    graph_optimize,
    load_checkpoint,
    plan_again,
    publish,
    quantize,
    verify,
    verify_together,
    wrap,
)

FLOW_NAME = "ship-model"


@flow(name=FLOW_NAME, flow_run_name="{settings.label}", persist_result=False)
def release_model(settings: Settings) -> Release:
    """Take one checkpoint to a verified ONNX release."""
    mark_alive()
    last_words = LastWords(settings.push, stored_credentials)
    with running_steps(), in_use():
        with tracked(), _naming_what_stands(settings, last_words), last_words.on_failure():
            checkpoint, plan = load_checkpoint(settings)
            last_words.before = plan.live
            release = plan.standing or _build(checkpoint, plan, settings, last_words)
        with last_words.on_failure():
            show_release(release)
            if settings.copy_to and (release.published or release.status != "held"):
                copy_to_app(release.folder, settings)
        return release


def _build(checkpoint: Checkpoint, plan: ReleasePlan, settings: Settings, last_words: LastWords) -> Release:
    exported = export(checkpoint, settings)
    if plan.needs_export:
        plan = plan_again(checkpoint, exported, settings)
        if plan.standing:
            return plan.standing
    optimized = graph_optimize(exported, settings)
    candidates = quantize(exported, optimized, settings)
    verified = verify(checkpoint, exported, optimized, candidates, plan.kept, settings)
    if missed := candidates.missed(verified.verdicts):  # The given recipe gives way to a search.
        candidates = quantize(exported, optimized, settings, missed)
        verified = verify(checkpoint, exported, optimized, candidates, plan.kept, settings)
    timed = benchmark(checkpoint, exported, verified, settings)

    while timed.unjudged:
        verified = verify_together(exported, verified, timed.unjudged, settings)
        timed = benchmark(checkpoint, exported, verified, settings)
    wrapped = wrap(checkpoint, exported, verified, timed, settings) if settings.raw_input else None
    results = Results(checkpoint, exported, optimized, candidates, verified, timed, wrapped)
    with staged_release(results, settings) as (folder, release):
        if plan.publish:
            last_words.published = publish(folder, exported, settings)
    return plan.explain(release, last_words.published)


def what_stands(settings: Settings) -> str:
    """In a sentence: the live release or, for a model that is not published, any in its folder."""
    if settings.push:
        return ask_what_is_live(settings.push, stored_credentials)
    with suppress(OSError, OnnxshipError):  # The run's own failure is the one to report.
        if manifest := read_manifest(settings.folder):
            return what_was_in(settings.folder, manifest)
    return ""


@contextmanager
def _naming_what_stands(settings: Settings, last_words: LastWords) -> Iterator[None]:
    """For a failure before the plan has seen what is live, and for a run that publishes nothing."""
    try:
        yield
    except OnnxshipError as error:
        if not last_words.before:
            error.live = what_stands(settings)
        raise
