"""What graph-optimize is given, and what it hands on."""

from pathlib import Path

from pydantic import BaseModel, Field

from onnxship.core.manifest import Tensor
from onnxship.core.store import Entry
from onnxship.core.subclasses import AnySubclass
from onnxship.core.variants import VARIANTS
from onnxship.runtimes.target import Target
from onnxship.settings.records import StepSettings


class OptimizeSettings(StepSettings):
    target: AnySubclass[Target] = Field(validation_alias="resolved_target")
    fp32_only: bool


class OptimizedGraph(BaseModel):
    inputs: list[Tensor]
    outputs: list[Tensor]
    passes: list[str]


class Optimized(Entry):
    """The files, which depend on no rows. Each graph lists its exact passes."""

    graphs: dict[str, OptimizedGraph]

    def working(self, name: str) -> Path:
        """The graph with its weights beside it, which later steps can change without reading those."""
        return self.folder / "working" / name

    def plain(self, name: str) -> Path:
        return self.folder / VARIANTS["fp32"].file(name)
