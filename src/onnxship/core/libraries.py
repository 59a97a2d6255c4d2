"""The installed libraries whose versions can change a result.

They are read from the declared requirements, so a new dependency counts without being listed here.
"""

from collections.abc import Collection
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, packages_distributions, requires, version

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

EXTRAS = {
    "onnxship": ("peft", "timm"),
    "transformers": ("audio", "vision", "ja", "mistral-common", "tiktoken"),
}
"""transformers reads an input otherwise if one of these is installed, as it resizes with torchvision."""
WITHOUT_EFFECT = frozenset(
    {
        *("click", "rich", "tqdm", "typer", "markupsafe"),
        *("filelock", "packaging", "platformdirs", "prefect", "psutil", "starlette", "uvicorn"),
        *("httpx", "huggingface-hub", "playwright", "uv"),
    }
)
"""These print, schedule or fetch. What they fetch, files and runtimes, is in the keys by itself."""


def installed_versions() -> dict[str, str]:
    names = {name for package, extras in EXTRAS.items() for name in (package, *_required(package, extras))}
    versions = {}
    for name in sorted(names - WITHOUT_EFFECT):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    if "onnxruntime" not in versions:  # Another distribution gives the module, as onnxruntime-gpu does.
        versions["onnxruntime"] = version(packages_distributions()["onnxruntime"][0])
    return versions


def _required(package: str, extras: Collection[str]) -> list[str]:
    return [
        canonicalize_name(requirement.name)
        for requirement in map(Requirement, requires(package) or ())
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras)
    ]
