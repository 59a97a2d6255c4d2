"""What the user asks for. The command line and `ship()` both take their options from here."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from onnxship.errors import BadInput, did_you_mean
from onnxship.variants import DEFAULT_VARIANTS, VARIANTS

REPO_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    source: str = Field(min_length=1, description="A checkpoint folder, or a Hub model id.")
    out: AbsolutePath | None = Field(None, description="The release folder. Default: releases/<model>.")
    task: str | None = Field(None, description="A Hub pipeline tag. Default: detected from the checkpoint.")
    revision: str | None = Field(None, description="A branch, tag or commit of a Hub source.")
    data: AbsolutePath | None = Field(None, description="Real samples to verify on, as JSON Lines.")
    max_samples: int = Field(1000, ge=1, description="Use at most this many rows of the data.")
    variants: tuple[str, ...] | None = Field(
        None,
        description=f"Files that must all pass, from {', '.join(VARIANTS)}. "
        "Default: fp32, and int8 if it passes.",
    )
    budget: dict[str, float] = Field({}, description="Change a limit of the gate, as in agreement=0.99.")
    opset: int = Field(18, ge=14, le=23, description="The ONNX opset to write.")
    max_length: int | None = Field(None, ge=8, description="Cut texts at this many tokens.")
    name: str = Field("model", description="The stem of the ONNX file names.")
    threads: int | None = Field(None, ge=1, description="Threads to run models on. Default: one a core.")
    timeout: float = Field(3600, gt=0, description="Seconds that one step may take.")
    push: str | None = Field(None, description="Publish to this Hub repo, given as namespace/name.")
    public: bool = Field(False, description="Publish to a public repo. Default: a private one.")
    trust_remote_code: bool = Field(False, description="Run the Python code that comes with the checkpoint.")
    force: bool = Field(False, description="Redo every step, whatever the store holds.")

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Settings:
        """Validate `options`, and report the first wrong one in the user's terms."""
        try:
            return cls.model_validate(options)
        except ValidationError as invalid:
            error = invalid.errors()[0]
        option = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            raise BadInput(f"There is no option '{option}'. {did_you_mean(option, cls.model_fields)}")
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise BadInput(f"Bad value {error['input']!r} for {option.replace('_', '-')}: {cause.rstrip('.')}.")

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_absolute()

    @property
    def label(self) -> str:
        return label_of(self.source)

    @property
    def folder(self) -> Path:
        return self.out or Path("releases", self.label).resolve()

    @property
    def attempted(self) -> tuple[str, ...]:
        """The variants to build. fp32 is always among them: the others are made from it."""
        return tuple(dict.fromkeys(("fp32", *(self.variants or DEFAULT_VARIANTS))))

    @property
    def required(self) -> tuple[str, ...]:
        """The variants whose failure fails the run."""
        return ("fp32", *(self.variants or ()))

    @property
    def wanted(self) -> tuple[str, ...]:
        """The variants to release."""
        return self.variants or DEFAULT_VARIANTS

    def pick(self, *options: str) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(options))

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

    @field_validator("variants", mode="before")
    @classmethod
    def _split_variants(cls, names: object) -> object:
        return (
            [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names
        )

    @field_validator("variants")
    @classmethod
    def _known_variants(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names is None:
            return None
        if not names or not set(names) <= set(VARIANTS):
            raise ValueError(f"name one or more of {', '.join(VARIANTS)}, with commas between")
        return tuple(name for name in VARIANTS if name in names)

    @field_validator("budget", mode="before")
    @classmethod
    def _read_budget(cls, budget: object) -> object:
        pairs = _pairs(budget)
        return {name: _number(value) for name, value in pairs.items()} if isinstance(pairs, dict) else pairs

    @field_validator("name")
    @classmethod
    def _plain_stem(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]*", name) or name.endswith(".onnx"):
            raise ValueError("give a file stem of letters, digits, '.', '_' and '-', without '.onnx'")
        return name

    @field_validator("push")
    @classmethod
    def _whole_repo_id(cls, repo: str | None) -> str | None:
        if repo is not None and not REPO_ID.fullmatch(repo):
            raise ValueError("name the repo as namespace/name")
        return repo


def label_of(source: str) -> str:
    """The model's short name, for runs, artifacts and the default folder."""
    path = Path(source)
    says_nothing = re.fullmatch(r"checkpoint(-\d+)?|model|best|final|last", path.name)
    return f"{path.parent.name}-{path.name}" if says_nothing and path.parent.name else path.name


def _pairs(given: object) -> object:
    """A mapping from `["NAME=VALUE", ...]`, the form that the command line gives."""
    if isinstance(given, str):
        given = [given]
    if not isinstance(given, list | tuple):
        return given
    if not all(isinstance(item, str) and "=" in item[1:] for item in given):
        raise ValueError("write each as NAME=VALUE")
    return dict(item.split("=", 1) for item in given)


def _number(value: object) -> float:
    text = str(value).strip()
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"'{text}' is not a number such as 0.98 or 98%")
    return number
