"""What a release is made from. Equal ingredients give the same release, on any worker."""

from onnxship.core.hashing import hash_value
from onnxship.core.manifest import Manifest, Source

Ingredients = dict[str, str]
CHECKPOINT = ("weights", "tokenizer", "code")
"""The ingredients that make up the model itself."""


def ingredients(source: Source, fingerprints: dict[str, str], libraries: dict[str, str]) -> Ingredients:
    return {**fingerprints, "license": source.license or "", "libraries": hash_value(libraries)}


def ingredients_of(manifest: Manifest) -> Ingredients:
    return ingredients(manifest.source, manifest.fingerprints, manifest.libraries)


def differing(one: Ingredients, other: Ingredients) -> list[str]:
    return [name for name in one | other if one.get(name) != other.get(name)]
