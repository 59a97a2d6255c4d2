"""ONNX Runtime on a CPU that this machine lacks, under qemu-user.

It picks its kernels by the CPU, and those for integers differ in more than their rounding: on x86 without
VNNI, they add products in 16 bits, which can saturate. Emulation shows the answers, and nothing of the speed.
"""

import platform
import re
import shutil
import subprocess
import sys
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import ClassVar

from onnxship.core.errors import BadInput, first_line
from onnxship.core.manifest import Runtime
from onnxship.core.store import remembered
from onnxship.runtimes import worker
from onnxship.runtimes.old_runtime import IMPATIENT
from onnxship.runtimes.remote import RemoteSession, cached_runtime, download, fetch_once
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.versions import installed_release

# Older ones hide AVX2 from the program, which would then take other kernels without a word.
OLDEST_QEMU = (7, 2)
PYTHON, GLIBC, SYSROOT = "3.11", "2.28", "env/aarch64-conda-linux-gnu/sysroot"
# ONNX Runtime crashes on the host's /proc/cpuinfo. It needs an ARM core for each of the host's.
NEOVERSE_N1 = "processor: {}\nFeatures: fp asimd asimddp\nCPU implementer: 0x41\nCPU part: 0xd0c\n\n"
MOST_CORES = 1024


@dataclass(frozen=True)
class Emulated(Runner):
    threads: int
    optional = emulates_cpu = True
    program: ClassVar[str]

    @abstractmethod
    def python(self) -> list[str | Path]:
        """The command that starts Python on that CPU. Raises `BadInput` if something is missing."""

    def describe(self) -> Runtime:
        command, qemu = self._command(), _qemu_version(self._qemu())
        try:  # Every step asks, and a start takes seconds.
            version = remembered([command, qemu], partial(_runtime_version, command), force=False)
        except RuntimeError as error:
            raise BadInput(
                f"{self.name} does not start ({first_line(error)}). Run `onnxship setup {self.key}`."
            ) from None
        version = "ONNX Runtime {} under qemu {}.{}".format(version, *qemu)
        return Runtime(runner=self.key, name=self.name, version=version, spot_check=True)

    def open(self, path: Path, *, brief: bool = False) -> RemoteSession:
        return RemoteSession(self._command(), path=str(path), threads=self.threads)

    def _command(self) -> list[str | Path]:
        return [*self.python(), "-P", worker.__file__]

    def _qemu(self) -> str:
        found = shutil.which(self.program) or shutil.which(f"{self.program}-static")
        if found is None or _qemu_version(found) < OLDEST_QEMU:
            raise BadInput(
                f"{self.name} needs Linux, and {self.program} 7.2 or later. "
                "Install it, as with `sudo apt-get install qemu-user`."
            )
        return found


class Avx2(Emulated):
    key, name, program = "avx2", "x86 without VNNI", "qemu-x86_64"

    def python(self) -> list[str | Path]:
        if platform.machine() != "x86_64":
            raise BadInput(f"{self.name} runs this machine's own Python, and so needs an x86 machine.")
        return [self._qemu(), "-cpu", "Haswell,check=off", sys.executable]


class Arm64(Emulated):
    """Only `onnxship setup` installs its Python. A run then fetches the ONNX Runtime that matches ours."""

    key, name, program = "arm64", "ARM64", "qemu-aarch64"

    def set_up(self) -> None:
        self._qemu()
        self.fetch()
        with suppress(BadInput, RuntimeError):  # It is not there, or is broken.
            _runtime_version(self._command())
            return
        if shutil.which("micromamba") is None:
            raise BadInput(f"{self.name} needs micromamba, to fetch a Python for ARM. Install that first.")
        for folder in (self._system, self._wheels):
            shutil.rmtree(folder, ignore_errors=True)
        fetch_once(self._system, self._install_python)
        self.fetch()

    def fetch(self) -> None:
        if self._system.exists():
            fetch_once(self._wheels, self._install_wheels)

    def python(self) -> list[str | Path]:
        if not (self._system.exists() and self._wheels.exists()):
            raise BadInput("To emulate it, install qemu-user and micromamba, and run `onnxship setup arm64`.")
        # Without bytecode, every start would compile the libraries under emulation.
        variables = "-u", "PYTHONHOME", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPATH={self._wheels}"
        qemu = self._qemu(), "-cpu", "neoverse-n1", "-L", self._system / SYSROOT
        return ["env", *variables, *qemu, self._system / "env/bin/python", "-s"]

    @property
    def _system(self) -> Path:
        return cached_runtime("arm64-python")

    @property
    def _wheels(self) -> Path:
        return cached_runtime(f"arm64-onnxruntime-1.{installed_release()}")

    def _install_python(self, folder: Path) -> None:
        places = "--root-prefix", folder / "downloads", "--prefix", folder / "env"
        source = "--override-channels", "--channel=conda-forge", "--platform=linux-aarch64"
        packages = f"python={PYTHON}", f"sysroot_linux-aarch64={GLIBC}", "libstdcxx"
        download(
            ["micromamba", "create", "--quiet", "--yes", "--no-pyc", *places, *source, *packages],
            "micromamba could not fetch a Python for ARM from conda-forge. Run this again with a network.",
            {"CONDA_OVERRIDE_GLIBC": GLIBC},
        )
        sysroot = folder / SYSROOT
        for unused in (folder / "downloads", sysroot / "usr/lib64/locale"):
            shutil.rmtree(unused, ignore_errors=True)
        for library in ("libstdc++.so.6", "libgcc_s.so.1"):  # A wheel expects these of the system.
            shutil.copyfile(folder / "env/lib" / library, sysroot / "lib64" / library)
        (sysroot / "proc").mkdir()
        (sysroot / "proc/cpuinfo").write_text("".join(map(NEOVERSE_N1.format, range(MOST_CORES))))

    def _install_wheels(self, folder: Path) -> None:
        from uv import find_uv_bin

        system = f"aarch64-manylinux_{GLIBC.replace('.', '_')}"
        install = "pip", "install", "--only-binary=:all:", f"--python={sys.executable}", f"--target={folder}"
        wanted = f"--python-platform={system}", f"--python-version={PYTHON}"
        download(
            [find_uv_bin(), "--quiet", *install, *wanted, f"onnxruntime~=1.{installed_release()}.0"],
            "ONNX Runtime for ARM could not be installed. With a network, run `onnxship setup arm64`.",
            IMPATIENT,
        )


def _runtime_version(command: list[str | Path]) -> str:
    return str(RemoteSession(command, path=None, threads=1).facts["version"])


@cache
def _qemu_version(program: str) -> tuple[int, ...]:
    printed = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"(\d+)\.(\d+)", printed)
    return tuple(map(int, found.groups())) if found else ()
