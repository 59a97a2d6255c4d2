"""The part of the settings that one step is given.

A step's record is hashed whole into its cache key, and is all that the step can see. So to read another
setting, a step must add the field to its record, which also adds it to the key.
"""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from onnxship.core.manifest import Machine, Runtime
from onnxship.core.subclasses import AnySubclass
from onnxship.runtimes.lineup import lineup
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target
from onnxship.settings import Settings


class StepSettings(BaseModel):
    """Each field is filled from the option or property of `Settings` with that name."""

    model_config = ConfigDict(frozen=True)

    # These two say how to do the work, and change no result. So they are in no key.
    force: bool = Field(False, exclude=True)
    threads: int | None = Field(None, exclude=True)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls.model_validate(settings, from_attributes=True)


class RuntimeSettings(StepSettings):
    """For the steps that run files as the target does."""

    target: AnySubclass[Target] = Field(validation_alias="resolved_target")
    machine: Machine
    """Speed and integer arithmetic differ between CPUs, so no result carries over to another."""
    runner: tuple[str, ...]
    runtimes: list[Runtime]

    @property
    def runners(self) -> dict[str, Runner]:
        """Those that can run here, by their keys."""
        every = lineup(self.target, self.machine, self.runner)
        return {runtime.runner: every[runtime.runner] for runtime in self.runtimes if not runtime.missing}

    @property
    def first_runner(self) -> Runner:
        """The one that the search and the benchmark use."""
        return next(iter(self.runners.values()))

    @property
    def required_runners(self) -> list[Runner]:
        """Those in which a file must pass the whole gate."""
        here = (it for it in self.runtimes if it.required and not (it.missing or it.spot_check))
        return [self.runners[it.runner] for it in here]

    def key_of(self, runner: Runner) -> object:
        """What a file's answers depend on beside its bytes and its inputs: the runtime and the CPU."""
        version = next((it.version for it in self.runtimes if it.runner == runner.key), "")
        return [runner.key, version, self.machine.model_dump(exclude={"threads"})]


class UserFiles(BaseModel):
    """Where the user's files lie.

    These places are in no key, so that a moved checkpoint is not exported again. What they hold is in the
    checkpoint's fingerprints, and through those in every key.
    """

    model_config = ConfigDict(frozen=True)

    source: str
    """As the user named it, for messages."""
    folder: Path
    """The checkpoint on this machine. For a factory, this may be a file."""
    data: Path | None
    factory: str | None
    preprocess: str | None
    include: tuple[Path, ...]

    @classmethod
    def of(cls, settings: Settings, folder: Path) -> Self:
        return cls(folder=folder, **settings.pick(*cls.model_fields))
