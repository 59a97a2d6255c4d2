"""What the user asks for. The command line, `ship()` and the catalog's schema are all made from this."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.machine import describe_machine
from onnxship.core.manifest import Machine, Runtime
from onnxship.runtimes.lineup import survey
from onnxship.settings.base import AbsolutePath, option, trait
from onnxship.settings.files import FileOptions
from onnxship.settings.inputs import SampleOptions, SubjectOptions
from onnxship.settings.publishing import PublishingOptions
from onnxship.settings.search import SearchOptions
from onnxship.settings.source import SourceOptions
from onnxship.settings.target import TargetOptions


class Settings(
    PublishingOptions, TargetOptions, SearchOptions, FileOptions, SampleOptions, SubjectOptions, SourceOptions
):
    out: AbsolutePath | None = option(None, "The release folder. Default: releases/<model>.", metavar="DIR")
    threads: int | None = option(None, "Threads to run models on. Default: one a core.", metavar="N", ge=1)
    timeout: float = option(3600, "Seconds that one step may take.", metavar="SECONDS", gt=0)
    force: bool = option(False, "Redo every step, whatever the store holds.")

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Settings:
        """Validate `options`, and report the first wrong one in the user's terms."""
        try:
            return cls.model_validate(options)
        except ValidationError as invalid:
            error = invalid.errors()[0]
        name = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            raise BadInput(f"There is no option '{name}'. {did_you_mean(name, cls.model_fields)}")
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise BadInput(f"Bad value {error['input']!r} for {name.replace('_', '-')}: {cause.rstrip('.')}.")

    @property
    def folder(self) -> Path:
        return self.out or Path("releases", self.label).resolve()

    @property
    def recorded(self) -> dict[str, Any]:
        """The options that shape the files and were changed, so that a new option alone changes nothing."""
        names = {name for name, field in type(self).model_fields.items() if trait(field, "recorded")}
        return self.model_dump(mode="json", include=names, exclude_defaults=True)

    @property
    def fixed_shapes(self) -> bool:
        """Whether every input has one shape, with a batch of one. It is all that tasks know of a target."""
        return self.default_target.fixed_shapes

    @property
    def machine(self) -> Machine:
        return describe_machine(self.threads).model_copy(update={"provider": self.provider})

    @property
    def runtimes(self) -> list[Runtime]:
        """Those that the files are to be proven in, each with its version or why it cannot run here."""
        return survey(self.resolved_target, self.machine, self.runner)

    def pick(self, *options: str) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(options))
