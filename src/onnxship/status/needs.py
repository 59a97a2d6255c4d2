"""Why a model needs a person. Each reason goes away once it is dealt with."""

from collections.abc import Iterator

from onnxship.core.manifest import Figure
from onnxship.gate.budget import Budget, drop_figure
from onnxship.settings import Settings
from onnxship.status.record import ModelStatus


def needs_of(model: ModelStatus, settings: Settings) -> Iterator[str]:
    night, live = model.night, model.live_release
    if night and night.status == "failed":
        yield f"The last night failed: {night.detail}"
    if model.error:
        yield f"What is live is not known: {model.error}"
        return
    if night and night.pull_request and not (model.since and model.since > night.ended):
        yield f"Its new release is in pull request {night.pull_request}, and is not live."
    elif model.live is None:
        yield (
            "No release is live, or its manifest is damaged." if model.releases else "It has no release yet."
        )
    if live and live.report is None:
        yield f"The manifest of {live.name} is damaged. Roll back, or run a night with --force."
    if held := _standing_hold(model):
        yield f"{held} was rolled back, and no release has followed it. Fix what was wrong with it."
    now, before = model.now("metric"), model.before("metric")
    if now and before:
        metric = Figure(
            output="", count=1, unit="", **now.model_dump(include={"name", "value", "higher_is_better"})
        )
        if not Budget({}, settings.budget).bind(drop_figure(metric, before.value)).passed:
            yield f"Its {now.name} got worse, from {before.text} to {now.text} on the same rows."


def _standing_hold(model: ModelStatus) -> str | None:
    """A hold outlasts its fix, so it counts only while the model is kept at an older release."""
    later = model.releases if model.live_place is None else model.releases[model.live_place + 1 :]
    return next((release.name for release in reversed(later) if release.name in model.held), None)
