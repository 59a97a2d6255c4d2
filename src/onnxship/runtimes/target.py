"""The targets."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onnxship.settings import Settings


@dataclass(frozen=True)
class Target:
    oldest_runtime: str | None = None
    static: bool = False
    """Whether every input has one fixed shape, with a batch of one."""
    single_file: bool = False
    fusions: bool = True
    """Whether ONNX Runtime's fused operators may be used. A phone's accelerators take only standard ones."""
    packing: bool = False
    """Whether sizes inside the graph may depend on the input's values, which stalls a GPU."""
    untested: str = "other CPUs, GPUs, phones and browsers"


TARGETS = {
    "server": Target(packing=True),
    "web": Target(oldest_runtime="1.21", single_file=True, untested="a browser, with WebAssembly or WebGPU"),
    "android": Target(
        oldest_runtime="1.17",
        static=True,
        single_file=True,
        fusions=False,
        untested="a phone, and its accelerators",
    ),
}


def target_of(settings: Settings) -> Target:
    target = TARGETS[settings.target]
    return replace(target, oldest_runtime=settings.oldest_runtime or target.oldest_runtime)
