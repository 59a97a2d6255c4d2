"""The per-model flow."""

from prefect import flow

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.store import in_use
from onnxship.flows.lost_runs import mark_alive
from onnxship.publish.last_words import LastWords
from onnxship.publish.plan import ReleasePlan
from onnxship.release.app_folder import copy_to_app
from onnxship.release.assembly import Results, staged_release
from onnxship.release.result import Release
from onnxship.settings import Settings
from onnxship.tasks.artifacts import show_release, tracked
from onnxship.tasks.isolation import hub_credentials, running_steps
from onnxship.tasks.steps import (
    benchmark,
    export,
    graph_optimize,
    hub_upload,
    load_checkpoint,
    plan_again,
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
    last_words = LastWords(settings.push, hub_credentials)
    with running_steps(), in_use():
        with tracked(), last_words.on_failure():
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
            last_words.published = hub_upload(folder, exported, settings)
    return plan.explain(release, last_words.published)
