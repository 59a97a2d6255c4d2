"""The file in which a release says how its files were quantized, and which `--recipe` reads.

It is a view of the manifest. Released files must open for ever: add fields with defaults, and rename nothing.
"""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ValidationError, model_validator

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.hashing import hash_value
from onnxship.core.integrity import read_manifest
from onnxship.core.manifest import RECIPE, Manifest, Recipe
from onnxship.core.variants import PRUNED
from onnxship.quantize.recipes.precisions import Plan, Precision
from onnxship.quantize.search.rungs import RECIPES
from onnxship.settings import Settings

FORMAT_VERSION = 1
MOST_BYTES = 1 << 20
HEADING = "# How this release's files were quantized. Give this file to --recipe to skip the search.\n"
FIX = f"Give --recipe a release's folder, or the {RECIPE} in it."
MEND = "Mend it, or leave out --recipe."
GIVEN = "given_recipe"
"""In the details of a file's recipe: the digest of the choice that its run was given, used or not."""


class Choice(BaseModel, extra="forbid"):
    """How one file is made."""

    recipe: str
    passes: list[str] = []
    rounding: Literal["nearest", "GPTQ"] = "nearest"
    raised: dict[str, Precision] = {}
    """The blocks of layers that have another precision than the recipe's."""

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, given: object) -> object:
        """YAML reads `passes:` as null once its last entry is deleted."""
        return {key: it for key, it in given.items() if it is not None} if isinstance(given, dict) else given

    @classmethod
    def of(cls, recipe: Recipe) -> Choice | None:
        """None for a precision that only an earlier onnxship had."""
        fields = recipe.model_dump(include={"passes", "raised"})
        fields["rounding"] = "GPTQ" if recipe.details.get("compensated") else "nearest"
        with suppress(ValidationError):
            return Choice(recipe=recipe.name.removesuffix(" in fp16"), **fields)
        return None

    @property
    def digest(self) -> str:
        return hash_value(self)[:16]

    def plan(self, variant: str) -> Plan:
        plan = RECIPES[variant][self.recipe].overriding(self.raised)
        return replace(plan, gptq=self.rounding == "GPTQ", passes=tuple(self.passes))


class RecipeFile(BaseModel, extra="forbid"):
    format_version: Literal[1]
    graphs: dict[str, dict[str, Choice]]
    """By the graph's name, and then by the variant's."""

    @classmethod
    def of(cls, manifest: Manifest) -> RecipeFile:
        """The released files that a search chooses. That leaves out fp32, fp16 and learned scales."""
        graphs: dict[str, dict[str, Choice]] = {}
        for verdict in manifest.verdicts:
            choice = Choice.of(verdict.recipe) if verdict.released and verdict.recipe else None
            if choice and choice.recipe in RECIPES.get(verdict.variant, ()):
                graphs.setdefault(verdict.graph, {})[verdict.variant] = choice
        return cls(format_version=1, graphs=graphs)

    def write(self, folder: Path) -> None:
        if self.graphs:
            text = yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
            (folder / RECIPE).write_text(HEADING + text, encoding="utf-8")

    def choice(self, graph: str, variant: str) -> Choice | None:
        return self.graphs.get(graph, {}).get(variant)


def given_recipe(settings: Settings) -> RecipeFile | None:
    """What `--recipe` names. A run may name its own folder before that holds a release, and then searches."""
    if (path := settings.recipe) is None:
        return None
    if path.is_file() or (path / RECIPE).is_file():
        return _read(path if path.is_file() else path / RECIPE)
    if manifest := read_manifest(settings.folder if _names_own_release(settings) else path):
        return RecipeFile.of(manifest)  # The release is older than the file, or has nothing to put into it.
    if _names_own_release(settings):
        return None
    raise BadInput(f"{path} holds no release. {FIX}" if path.is_dir() else f"There is no file {path}. {FIX}")


def check_recipe(settings: Settings) -> None:
    """Refuse a file that is no recipe for any model. Only the graph shows whether it fits this one."""
    if (recipe := given_recipe(settings)) and (fault := next(_unknown_passes(recipe), None)):
        raise BadInput(f"In {settings.recipe}, {fault}")


def asks_for_other_files(settings: Settings, last: Manifest) -> bool:
    """Whether `--recipe` has a choice that the `last` release neither was made with nor has tried.

    A run's own release never does. It may only be an older copy of the live one.
    """
    if _names_own_release(settings) or (recipe := given_recipe(settings)) is None:
        return False
    for verdict in last.verdicts:
        choice, made = recipe.choice(verdict.graph, verdict.variant), verdict.recipe
        if choice and made and choice != Choice.of(made) and choice.digest != made.details.get(GIVEN):
            return True
    return False


def _names_own_release(settings: Settings) -> bool:
    return settings.recipe in (settings.folder, settings.folder / RECIPE)


def _read(path: Path) -> RecipeFile:
    values = _load(path)
    if isinstance(version := values.get("format_version"), int) and version > FORMAT_VERSION:
        raise BadInput(
            f"{path} has format {version}, and this onnxship reads up to {FORMAT_VERSION}. Upgrade onnxship."
        )
    try:
        recipe = RecipeFile.model_validate(values)
    except ValidationError as invalid:
        raise BadInput(f"In {path}, {_first_error(invalid)}. {MEND}") from None
    if fault := next(_wrong_names(recipe), None):
        raise BadInput(f"In {path}, {fault}")
    return recipe


def _first_error(invalid: ValidationError) -> str:
    """A misspelt field is also a missing one, and says more under its own name."""
    error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    place = ".".join(str(part) for part in error["loc"] if part != "[key]")
    causes = {"missing": "is missing", "extra_forbidden": "is no field of a recipe"}
    causes |= dict.fromkeys(("dict_type", "model_type"), "must be a mapping, written as `key: value` lines")
    wrong_value = f"is {reprlib.repr(error['input'])}, and {error['msg'].removeprefix('Input ')}"
    return f"{place} {causes.get(error['type'], wrong_value)}"


def _wrong_names(recipe: RecipeFile) -> Iterator[str]:
    for variant, choice in (item for variants in recipe.graphs.values() for item in variants.items()):
        if variant not in RECIPES:
            yield f"'{variant}' is no variant that has a recipe. {did_you_mean(variant, RECIPES)}"
        elif choice.recipe not in (known := RECIPES[variant]):
            yield f"'{choice.recipe}' is no recipe for {variant}. {did_you_mean(choice.recipe, known)}"
        elif variant == "optimized" and choice.raised:
            yield f"the optimized file is all in floats, so it has no raised blocks. {MEND}"
        elif variant in ("int8", PRUNED) and Precision.BLOCKS_4 in choice.raised.values():
            yield f"an int8 file cannot have {Precision.BLOCKS_4}. {MEND}"


def _unknown_passes(recipe: RecipeFile) -> Iterator[str]:
    from onnxship.optimize.exact import PASSES

    for choice in (choice for variants in recipe.graphs.values() for choice in variants.values()):
        for name in (name for name in choice.passes if name not in PASSES):
            yield f"there is no pass '{name}'. {did_you_mean(name, PASSES)}"


class _Loader(yaml.SafeLoader):
    """PyYAML would keep the last of two values for one key without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is there twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _load(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _Loader) if path.stat().st_size <= MOST_BYTES else None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path}, line {line}: this is not valid YAML ({error.problem}). {MEND}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        values = None
    if not isinstance(values, dict) or not isinstance(values.get("graphs"), dict):
        raise BadInput(f"{path} is no recipe in YAML and UTF-8. {FIX}")
    return values
