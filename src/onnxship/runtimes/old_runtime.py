"""Another release of ONNX Runtime, in an environment of its own."""

import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from onnxship.core.errors import BadInput, first_line
from onnxship.core.manifest import Runtime
from onnxship.runtimes import worker
from onnxship.runtimes.remote import RemoteSession, cached_runtime, download, fetch_once
from onnxship.runtimes.runner import Runner

NEEDS_NUMPY_1 = ("1.17", "1.18")
# The newest Python for which every release from 1.17 on has a wheel.
NEWEST_PYTHON = (3, 12)
# Any run may want an old release, so one without a network must find that out in seconds.
IMPATIENT = {"UV_HTTP_CONNECT_TIMEOUT": "5", "UV_HTTP_RETRIES": "0"}


@dataclass(frozen=True)
class OldRuntime(Runner):
    release: str
    """As in "1.21", whose first patch is run, since a claim of 1.21 includes 1.21.0. Or as in "1.20.1"."""
    threads: int
    operators: str | None = None
    optional = True

    @property
    def name(self) -> str:
        return f"ONNX Runtime {self.release}"

    @property
    def key(self) -> str:
        return f"onnxruntime-{self.release}"

    def fetch(self) -> None:
        fetch_once(cached_runtime(self.key), self._install)

    def set_up(self) -> None:
        try:
            self.prepare()
        except BadInput:  # An environment breaks when the Python that it was made with is removed.
            shutil.rmtree(cached_runtime(self.key), ignore_errors=True)
            self.fetch()

    def describe(self) -> Runtime:
        if not (environment := cached_runtime(self.key)).exists():
            raise BadInput(self._not_installed)
        try:
            return Runtime(runner=self.key, name=self.name, version=_version_in(environment))
        except (RuntimeError, FileNotFoundError) as error:
            cause = first_line(error).replace(str(environment), "")
            raise BadInput(
                f"{self.name} does not start ({cause}). Run `onnxship setup {self.key}`."
            ) from None

    def open(self, path: Path, *, brief: bool = False) -> RemoteSession:
        return _session(cached_runtime(self.key), str(path), self.threads, self.operators)

    def _install(self, folder: Path) -> None:
        from uv import find_uv_bin

        python = sys.executable if sys.version_info[:2] <= NEWEST_PYTHON else "{}.{}".format(*NEWEST_PYTHON)
        uv = find_uv_bin(), "--quiet"
        download([*uv, "venv", "--no-project", "--python", python, folder], self._not_installed, IMPATIENT)
        numpy = "numpy>=1.26.4,<2" if self.release.startswith(NEEDS_NUMPY_1) else "numpy>=2.2.6"
        install = "pip", "install", "--resolution=lowest-direct", "--only-binary=:all:", f"--python={folder}"
        download([*uv, *install, f"onnxruntime~={self.release}.0", numpy], self._not_installed, IMPATIENT)

    @property
    def _not_installed(self) -> str:
        return (
            f"{self.name} could not be installed: the package index is out of reach, or has no such release "
            f"for this machine. With a network, run `onnxship setup {self.key}`."
        )


@cache
def _version_in(environment: Path) -> str:
    return _session(environment, None, 1).facts["version"]


def _session(
    environment: Path, path: str | None, threads: int, operators: str | None = None
) -> RemoteSession:
    command = environment / "bin/python", "-I", worker.__file__
    return RemoteSession(command, path=path, threads=threads, operators=operators)
