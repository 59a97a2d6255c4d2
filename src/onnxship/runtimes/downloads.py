"""The cache of runtimes that are fetched once, with a package manager."""

import os
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from filelock import FileLock

from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.home import home

LONGEST_DOWNLOAD = 600


def cached_runtime(name: str) -> Path:
    return home() / "runtimes" / name


def fetch_once(folder: Path, fill: Callable[[Path], None]) -> None:
    """The folder appears whole or not at all."""
    aside = folder.with_name(f"{folder.name}.partial")
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if folder.exists():
            return
        progress.report(f"fetching {folder.name}")
        shutil.rmtree(aside, ignore_errors=True)
        aside.mkdir()
        try:
            fill(aside)
            aside.rename(folder)
        finally:
            shutil.rmtree(aside, ignore_errors=True)


def download(command: list[str | Path], failure: str, defaults: Mapping[str, str] | None = None) -> None:
    """Run a package manager. Its output, which may name a private registry, goes only to the log.

    `defaults` are environment variables that the user's own override.
    """
    environment = {**(defaults or {}), **os.environ}
    try:
        subprocess.run(
            command, check=True, env=environment, stdin=subprocess.DEVNULL, timeout=LONGEST_DOWNLOAD
        )
    except subprocess.SubprocessError:
        raise BadInput(failure) from None
