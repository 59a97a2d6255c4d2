"""A file that never ran in a runtime that its target requires is not published."""

from collections.abc import Iterator

from onnxship.core.errors import BadInput
from onnxship.core.manifest import Manifest
from onnxship.publish.comparison import Change
from onnxship.settings import Settings

KIND = "runtimes"


def check_runtimes(settings: Settings) -> None:
    """Before the export, refuse to publish from a machine that lacks one of them."""
    missing = [runtime for runtime in settings.runtimes if runtime.required and runtime.missing]
    if missing and KIND not in settings.allow:
        listed = "".join(f"- {runtime.missing}\n" for runtime in missing)
        raise BadInput(
            f"Files are published only after they ran in {' and '.join(it.name for it in missing)}, "
            f"which cannot run here:\n{listed}To publish them untested, pass --allow "
            f"{','.join([*settings.allow, KIND])}. Without --push, they are released as not run there."
        )


def files_not_run(manifest: Manifest) -> Iterator[Change]:
    """From the verdicts, for a runtime that was lost after that check, or did not take a file."""
    released = [verdict for verdict in manifest.verdicts if verdict.released]
    for runtime in (runtime for runtime in manifest.runtimes if runtime.required):
        found = {verdict.file: verdict.runtimes.get(runtime.runner) for verdict in released}
        if files := [file for file, there in found.items() if there is None or there.outcome == "not run"]:
            why = f" {runtime.missing}" if runtime.missing else ""
            yield Change(KIND, f"{', '.join(files)} never ran in {runtime.name}.{why}")
