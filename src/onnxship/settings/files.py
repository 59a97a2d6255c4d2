"""Which files to make, and what they are held to."""

import math

from pydantic import field_validator

from onnxship.core.variants import DEFAULT_VARIANTS, VARIANTS, derived_from_fp32
from onnxship.settings.base import FILE_STEM, Options, Pairs, option, read_pairs, split_names


class FileOptions(Options):
    variants: tuple[str, ...] | None = option(
        None,
        f"Files that must all pass, from {', '.join(VARIANTS)}. Default: fp32, and int8 if it passes.",
        metavar="A,B",
        recorded=True,
    )
    budget: dict[str, float] = option(
        {}, "Change a limit of the gate, as in agreement=0.99.", metavar="NAME=VALUE...", recorded=True
    )
    opset: int = option(18, "The ONNX opset to write.", metavar="N", recorded=True, ge=14, le=23)
    max_length: int | None = option(
        None,
        "Cut texts at this many tokens, and Android's clips at this many samples.",
        metavar="N",
        recorded=True,
        ge=8,
    )
    name: str = option("model", "The stem of the ONNX file names.", metavar="STEM", recorded=True)
    metadata: Pairs = option({}, "Store this inside every ONNX file.", metavar="KEY=VALUE...", recorded=True)
    share_rows: int = option(
        0, "Publish this many of your rows as test vectors.", metavar="N", recorded=True, ge=0
    )

    @property
    def derived_variants(self) -> tuple[str, ...]:
        return derived_from_fp32(self.variants or DEFAULT_VARIANTS)

    @property
    def fp32_only(self) -> bool:
        return not self.derived_variants

    @field_validator("variants", mode="before")
    @classmethod
    def _split_variants(cls, names: object) -> object:
        return split_names(names) if isinstance(names, str) else names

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
        pairs = read_pairs(budget)
        return {name: _number(value) for name, value in pairs.items()} if isinstance(pairs, dict) else pairs

    @field_validator("name")
    @classmethod
    def _plain_stem(cls, name: str) -> str:
        if not FILE_STEM.fullmatch(name) or name.endswith(".onnx"):
            raise ValueError("give a file stem of letters, digits, '.', '_' and '-', without '.onnx'")
        return name


def _number(value: object) -> float:
    text = str(value).strip()
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"'{text}' is not a number such as 0.98 or 98%")
    return number
