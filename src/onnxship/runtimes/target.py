"""A target is where a release will run: the runners that must pass, and what the files may hold."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from onnxship.core.manifest import Machine, Manifest
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.versions import FORMATS, OWN_OPERATORS, Formats


class Trait(Enum):
    """A fact about where a file will run that decides what it may hold, or what is fast there."""

    FUSED_OPERATORS = auto()
    """It takes ONNX Runtime's own operators. OpenVINO and a phone's accelerators take only standard ones."""
    CPU_KERNELS = auto()
    """The file is meant for ONNX Runtime's CPU kernels, and for no accelerator."""
    ANY_SHAPE = auto()
    """A tensor's shape may depend on the values in an input."""
    CALLER_DECODES = auto()
    """The user's own code drives a decoder, and may give or leave out an input that has a default."""
    RUNTIME_DECODES = auto()
    """The runtime drives a decoder itself. It can keep the past and the present cache in one buffer."""
    QDQ_ONLY = auto()
    """It runs in integers only what stands between QuantizeLinear and DequantizeLinear with fixed scales."""
    WASM = auto()
    """It runs on WebAssembly, where erf is slow."""
    WEBGPU = auto()
    """It also runs on WebGPU, which leaves integer operators to the CPU, and should seldom switch to it."""


@dataclass(frozen=True)
class Needs:
    operators: tuple[str, ...] = ()
    """ONNX Runtime's own operators that it writes. Each is in `versions.OWN_OPERATORS`."""
    release: int = 0
    """The minor version of the oldest ONNX Runtime that takes it, if that is newer than the operators."""
    traits: tuple[Trait, ...] = ()
    """A target must have all of these."""
    without: tuple[Trait, ...] = ()
    """A target must have none of these."""


class Target(BaseModel):
    """Each file in `targets/` has one subclass. Other code states its `Needs`, and asks for no name."""

    model_config = ConfigDict(frozen=True)

    name: ClassVar[str]
    """What `--target` calls it."""
    untested: ClassVar[str]
    """Where users will run the files and no runner did. The release says so."""
    library: ClassVar[str | None] = None
    """The library that loads the release there, as a Hub card's `library_name` calls it."""
    tasks: ClassVar[tuple[str, ...]] = ()
    """The only tasks that run there. Empty if any does."""
    fixed_shapes: ClassVar[bool] = False
    """Whether every input has one fixed shape, with a batch of one."""
    single_file: ClassVar[bool] = False
    traits: ClassVar[tuple[Trait, ...]] = ()
    """With none, the files hold only what any runtime takes."""
    advisory_runners: ClassVar[tuple[str, ...]] = ()
    """A file that fails only on these is released, and its card warns of them."""

    oldest_runtime: str | None = None
    """The oldest ONNX Runtime that must load the files."""

    def runners(self, machine: Machine) -> list[Runner]:
        """Where a file must pass. The search and the benchmark use the first that can run here."""
        old = [OldRuntime(self.oldest_runtime, machine.threads)] if self.oldest_runtime else []
        return [OnnxRuntime(machine.threads, machine.provider), *old]

    def meets(self, needs: Needs, variant: str = "int8") -> bool:
        """Whether a pass or a recipe with these needs may go into that variant's file."""
        traits = set(self.traits_of(variant))
        wanted = {*needs.traits, Trait.FUSED_OPERATORS} if needs.operators else set(needs.traits)
        release = max([needs.release, *(OWN_OPERATORS[operator] for operator in needs.operators)])
        return wanted <= traits and traits.isdisjoint(needs.without) and self.has_release(release)

    def traits_of(self, variant: str) -> tuple[Trait, ...]:
        """For a target whose variants are meant for different devices."""
        return self.traits

    def has_release(self, minor: int) -> bool:
        """Whether every ONNX Runtime of the target has what release 1.`minor` brought."""
        return self.oldest_runtime is None or int(self.oldest_runtime.partition(".")[2]) >= minor

    @property
    def formats(self) -> Formats:
        """The newest that all its ONNX Runtimes read."""
        return FORMATS[max(filter(self.has_release, FORMATS))]

    def add_companions(self, folder: Path) -> None:
        """Add the files that the target's library looks for, and transformers no longer writes."""

    def finish_release(self, folder: Path, manifest: Manifest) -> None:
        """Tell the target's library what only the verdicts and timings show, such as which file to load."""
