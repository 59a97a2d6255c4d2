"""Which checkpoint to take."""

from __future__ import annotations

import re
from pathlib import Path

from pydantic import Field, field_validator

from onnxship.options.base import REPO_ID, Options, option


class SourceOptions(Options):
    source: str = Field(min_length=1, description="A checkpoint folder, or a Hub model id.")
    task: str | None = option(
        None, "A Hub pipeline tag. Default: detected from the checkpoint.", recorded=True
    )
    revision: str | None = option(None, "A branch, tag or commit of a Hub source.")
    trust_remote_code: bool = option(False, "Run the Python code that comes with the checkpoint.")

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_absolute()

    @property
    def label(self) -> str:
        return label_of(self.source)

    @field_validator("source", mode="before")
    @classmethod
    def _pin_local_source(cls, source: object) -> object:
        if not isinstance(source, str | Path) or source == "":
            return source
        path = Path(source).expanduser()
        could_be_id = isinstance(source, str) and REPO_ID.fullmatch(
            source if "/" in source else f"a/{source}"
        )
        return source if could_be_id and not path.exists() else str(path.resolve())


def label_of(source: str) -> str:
    """The model's short name, for runs, artifacts and the default folder."""
    path = Path(source)
    says_nothing = re.fullmatch(r"checkpoint(-\d+)?|model|best|final|last", path.name)
    return f"{path.parent.name}-{path.name}" if says_nothing and path.parent.name else path.name
