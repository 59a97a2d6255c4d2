"""A target is where a release will run: the runners that must pass, and what the files may hold."""

from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from onnxship.core.manifest import Machine, Manifest
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.runner import Runner


class Target(BaseModel):
    """Each file in `targets/` has one subclass. Other code asks a target what it allows, not its name."""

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
    fused_operators: ClassVar[bool] = True
    """Whether ONNX Runtime's fused operators may be used. A phone's accelerators take only standard ones."""
    cpu_tricks: ClassVar[bool] = False
    """Whether every variant may have the passes that pay only in ONNX Runtime on a CPU."""
    keeps_the_cache: ClassVar[bool] = False
    """Whether the runtime drives a decoder itself. It can share the cache's buffers, and needs all logits."""
    qdq: ClassVar[bool] = False
    """Whether integer products are written as float ones between QuantizeLinear and DequantizeLinear."""
    few_transfers: ClassVar[bool] = False
    """Whether files also run on a GPU that leaves integer operators to the CPU, and must seldom switch."""
    slow_erf: ClassVar[bool] = False
    """Whether erf is so slow there that a file with integer products should approximate GELU."""
    advisory_runners: ClassVar[tuple[str, ...]] = ()
    """A file that fails only on these is released, and its card warns of them."""

    oldest_runtime: str | None = None
    """The oldest ONNX Runtime that must load the files."""

    def runners(self, machine: Machine) -> list[Runner]:
        """Where a file must pass. The search and the benchmark use the first that can run here."""
        old = [OldRuntime(self.oldest_runtime, machine.threads)] if self.oldest_runtime else []
        return [OnnxRuntime(machine.threads, machine.provider), *old]

    def has_release(self, minor: int) -> bool:
        """Whether every ONNX Runtime of the target has what release 1.`minor` brought."""
        return self.oldest_runtime is None or int(self.oldest_runtime.partition(".")[2]) >= minor

    def allows_fusion(self, since: int) -> bool:
        """Whether a fused operator may be used that came with release 1.`since`."""
        return self.fused_operators and self.has_release(since)

    def add_companions(self, folder: Path) -> None:
        """Add the files that the target's library looks for, and transformers no longer writes."""

    def finish_release(self, folder: Path, manifest: Manifest) -> None:
        """Tell the target's library what only the verdicts and timings show, such as which file to load."""
