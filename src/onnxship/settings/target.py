"""Where the files will run."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Literal

from pydantic import field_validator

from onnxship.runtimes.lineup import OLD_RUNTIME
from onnxship.runtimes.target import Target
from onnxship.runtimes.targets import TARGETS
from onnxship.settings.base import AbsolutePath, Options, option, split_names

if TYPE_CHECKING:
    TargetName = str
else:
    TargetName = Literal[*TARGETS]


class TargetOptions(Options):
    target: TargetName = option(
        "server", "Where the files will run.", metavar="|".join(TARGETS), recorded=True
    )
    oldest_runtime: str | None = option(
        None,
        "The oldest ONNX Runtime that must run the files. Default: 1.17 for android, 1.21 for web.",
        metavar="VERSION",
        recorded=True,
    )
    runner: tuple[str, ...] = option(
        (),
        "A runtime in which files must pass the whole gate, such as webgpu, openvino or onnxruntime-1.20.",
        metavar="NAME...",
        recorded=True,
    )
    max_size: float | None = option(
        None, "Release no file above this size.", metavar="MB", recorded=True, gt=0
    )
    provider: str = option(
        "CPU",
        "The execution provider to verify and benchmark on, such as CUDA.",
        metavar="NAME",
        recorded=True,
    )
    copy_to: AbsolutePath | None = option(
        None, "Also put the model, its vocabulary and its config into this folder.", metavar="DIR"
    )

    @property
    def default_target(self) -> Target:
        """Without `oldest_runtime`, which an export does not depend on."""
        return TARGETS[self.target]()

    @property
    def resolved_target(self) -> Target:
        """Without `oldest_runtime`, the files are written for the target's, or an older one in `runner`."""
        named = [old[1] for old in map(OLD_RUNTIME.fullmatch, self.runner) if old]
        versions = filter(None, [self.default_target.oldest_runtime, *named])
        oldest = self.oldest_runtime or min(versions, default=None)
        return TARGETS[self.target](oldest_runtime=oldest)

    @field_validator("target", mode="before")
    @classmethod
    def _in_any_case(cls, name: object) -> object:
        return name.lower() if isinstance(name, str) else name

    @field_validator("oldest_runtime", mode="before")
    @classmethod
    def _minor_version(cls, version: object) -> object:
        if version is None:
            return None
        found = re.fullmatch(r"(1\.(\d+))(\.\d+)?", str(version))
        if not found or int(found[2]) < 17:
            raise ValueError('give a version from 1.17 on; in YAML, put it in quotes, as in "1.20"')
        return found[1]

    @field_validator("runner", mode="before")
    @classmethod
    def _split_runners(cls, given: object) -> object:
        names = [given] if isinstance(given, str) else given
        return split_names(",".join(map(str, names)).lower()) if isinstance(names, list | tuple) else names

    @field_validator("provider")
    @classmethod
    def _short_provider(cls, provider: str) -> str:
        return provider.removesuffix("ExecutionProvider")
