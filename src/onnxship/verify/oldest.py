"""Finding the oldest ONNX Runtime that a file needs, and trying the file there.

On every release from 1.17 on, a file must be right or fail to load. So one that an old release loads and gets
wrong is given an IR version which that release refuses.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

from onnxship.core.errors import BadInput
from onnxship.core.manifest import OldestRuntime, Verdict
from onnxship.core.variants import VARIANTS
from onnxship.gate.cases import PROBES
from onnxship.gate.judge import Finding
from onnxship.runtimes import versions
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.runner import Runner
from onnxship.verify.file_set import FileSet, read_once
from onnxship.verify.spot_check import REAL_ROWS, check_spots

SKIP_VARIABLE = "ONNXSHIP_SKIP_OLDEST_RUNTIME"


class Missing(BadInput):
    """The old release cannot be had here."""


def try_oldest_runtimes(verdicts: list[Verdict], files_of: Callable[[Verdict], FileSet]) -> None:
    """Each released file states the target's oldest runtime or, if there is none, the one that it needs."""
    why_missing = cache(_why_missing)  # The package index is asked once, however many files need a release.

    def require(runner: Runner) -> None:
        """Just before a file is opened, so that a trial which the store has starts no runtime."""
        if isinstance(runner, OldRuntime) and (reason := why_missing(runner)):
            raise Missing(reason)

    for verdict in (it for it in verdicts if it.released):
        files = replace(files_of(verdict), beside_ours=True, before_opening=require)
        if release := files.settings.target.oldest_runtime:
            outcome = verdict.runtimes[f"onnxruntime-{release}"].outcome
            oldest = OldestRuntime(release=release, outcome=outcome)
        else:
            oldest = _first_right(files, verdict)
        verdict.oldest_runtime = oldest
        if oldest.outcome == "passed":
            oldest.outcome = verdict.outcome
        if oldest.outcome == "failed":
            verdict.released, verdict.reason = False, f"in ONNX Runtime {oldest.release}, {oldest.reason}"
            if verdict.variant != "fp32":
                verdict.outcome = "failed"


def _first_right(files: FileSet, verdict: Verdict) -> OldestRuntime:
    """The first release that loads the file and gets it right. The gate has run it in the installed one."""
    from onnxship.runtimes.fit import oldest_release, require_release

    path = files.files[files.graph]
    release, installed = read_once(oldest_release, path), versions.installed_release()
    while release < installed:
        runner = OldRuntime(f"1.{release}", files.settings.machine.threads)
        try:
            found = _trial(replace(files, runner=runner, opened={}), verdict)
        except Missing as missing:
            return OldestRuntime(release=runner.release, outcome="not run", reason=str(missing))
        if found is None:
            # Each try is a download, so only the releases with new formats are tried.
            release = min((it for it in versions.FORMATS if it > release), default=installed)
        elif not found.reason:
            return OldestRuntime(release=runner.release, outcome="passed")
        elif (later := versions.next_format(release)) and later < installed:
            require_release(path, release := later)
        else:
            return OldestRuntime(release=runner.release, outcome="failed", reason=found.reason)
    return OldestRuntime(release=f"1.{installed}", outcome="passed")


def _trial(files: FileSet, verdict: Verdict) -> Finding | None:
    """None if it does not load. A lossy file can miss a spot check by chance, so the gate decides."""
    if files.why_not_loading():
        return None
    cases = files.exported.cases(files.graph)
    found = check_spots(files, [*cases.paths(*PROBES), *cases.paths("held-out")[:REAL_ROWS]], verdict.figures)
    return files.judge(verdict.file) if found.reason and VARIANTS[verdict.variant].lossy else found


def can_run_now(verdicts: Iterable[Verdict]) -> bool:
    """Whether a released file was not tried on its oldest runtime, and that runtime can now be had."""
    stated = [verdict.oldest_runtime for verdict in verdicts if verdict.released]
    untried = {oldest.release for oldest in stated if oldest and oldest.outcome == "not run"}
    return any(_why_missing(OldRuntime(release, threads=1)) is None for release in untried)


def _why_missing(runner: Runner) -> str | None:
    if os.environ.get(SKIP_VARIABLE):
        return f"{SKIP_VARIABLE} is set."
    try:
        runner.fetch()
        runner.prepare()
    except BadInput as error:
        return str(error)
    return None
