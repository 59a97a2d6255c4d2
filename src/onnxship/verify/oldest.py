"""Finding the oldest ONNX Runtime that a file needs, and trying the file there.

On every release from 1.17 on, a file must be right or fail to load. So one that an old release loads and gets
wrong is given an IR version which that release refuses.
"""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from onnxship.core.errors import BadInput
from onnxship.core.manifest import OldestRuntime, Verdict
from onnxship.gate.judge import Finding
from onnxship.runtimes import versions
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.runner import Runner
from onnxship.verify.file_set import read_once

SKIP_VARIABLE = "ONNXSHIP_SKIP_OLDEST_RUNTIME"


class Missing(BadInput):
    """The old release cannot be had here."""


class OldReleases:
    """Asks the package index once for each release, however many files need it."""

    def __init__(self, threads: int) -> None:
        self._threads, self._why_missing = threads, cache(_why_missing)

    def require(self, runner: Runner) -> None:
        """A trial calls this before it opens a file, so that one which the store has starts no runtime."""
        if reason := self._why_missing(runner):
            raise Missing(reason)

    def first_right(self, path: Path, trial: Callable[[Runner], Finding | None]) -> OldestRuntime:
        """The first that loads the file and gets it right. The gate has run it in the installed one.

        `trial` runs the file in a runner, and gives None if it does not load there.
        """
        from onnxship.runtimes.fit import oldest_release, require_release

        release, installed = read_once(oldest_release, path), versions.installed_release()
        while release < installed:
            runner = OldRuntime(f"1.{release}", self._threads)
            try:
                found = trial(runner)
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


def can_run_now(verdicts: Iterable[Verdict]) -> bool:
    """Whether a released file was not tried on its oldest runtime, and that runtime can now be had."""
    untried = {
        it.oldest_runtime.release
        for it in verdicts
        if it.released and it.oldest_runtime and it.oldest_runtime.outcome == "not run"
    }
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
