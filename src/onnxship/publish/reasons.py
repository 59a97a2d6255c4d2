"""Why a release is built: what has changed since the last one."""

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.manifest import Manifest
from onnxship.core.store import library_versions
from onnxship.publish.ingredients import differing, ingredients, ingredients_of
from onnxship.settings import Settings
from onnxship.verify.oldest import can_run_now

NOT_URGENT = {"libraries", "runtimes", "incomplete"}
"""The reasons that find nothing wrong with the last release's files."""


def reasons_to_build(last: Manifest | None, checkpoint: Checkpoint, settings: Settings) -> list[str]:
    if last is None:
        return ["new"]
    # A library that the last release did not record is no reason to rebuild, only to judge again.
    libraries = {name: library_versions().get(name, "") for name in last.libraries}
    wanted = ingredients(checkpoint.source, checkpoint.fingerprints, libraries)
    reasons = differing(wanted, ingredients_of(last))
    if settings.threads not in (None, last.machine.threads) and "settings" not in reasons:
        reasons.append("settings")  # The timings, and so the recommended file, depend on it.
    were_missing = {runtime.runner for runtime in last.runtimes if runtime.missing}
    here_now = {it.runner for it in settings.runtimes if not it.missing} if were_missing else set()
    if were_missing & here_now or can_run_now(last.verdicts):
        reasons.append("runtimes")
    if last.incomplete:
        reasons.append("incomplete")
    return reasons or (["forced"] if settings.force else [])
