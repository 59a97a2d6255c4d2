"""The libraries that only some runs need, and those whose versions can change a result.

The second are read from the declared requirements, so a new dependency counts without being listed here.
"""

from contextlib import suppress
from importlib import import_module
from importlib.metadata import PackageNotFoundError, packages_distributions, requires, version
from types import ModuleType

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from onnxship.core.errors import BadInput

EXTRAS = {
    "onnxship": ("detection", "peft", "raw-text", "sentence-transformers", "timm"),
    "transformers": ("audio", "vision", "ja", "mistral-common", "tiktoken"),
}
"""The extras that count if they are installed. With torchvision, transformers resizes pictures differently.

The extra of a runtime is left out, since a runner's version is in the keys of the steps that use it.
"""
WITHOUT_EFFECT = frozenset(
    {
        *("click", "rich", "tqdm", "typer", "markupsafe"),
        *("filelock", "packaging", "platformdirs", "prefect", "psutil", "starlette", "uvicorn"),
        *("httpx", "huggingface-hub", "playwright", "uv"),
    }
)
"""These print, schedule or fetch. What they fetch, files and runtimes, is in the keys by itself."""


class MissingExtra(BadInput):
    """The run needs a library that comes only with one of onnxship's extras."""


def import_extra(module: str, extra: str, needed_by: str) -> ModuleType:
    """Import a library that `extra` installs. Call it before any long work."""
    try:
        return import_module(module)
    except ImportError:
        raise MissingExtra(
            f"{needed_by} needs onnxship's {extra} extra: {module} is not installed. "
            f'In the folder of its source, run: pip install --constraint constraints.txt ".[{extra}]"'
        ) from None


def installed_versions() -> dict[str, str]:
    names = set(EXTRAS)
    for package, extras in EXTRAS.items():
        for needed in map(Requirement, requires(package) or ()):
            if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras):
                names.add(canonicalize_name(needed.name))
    versions = {}
    for name in sorted(names - WITHOUT_EFFECT):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    if "onnxruntime" not in versions:  # Another distribution gives the module, as onnxruntime-gpu does.
        versions["onnxruntime"] = version(packages_distributions()["onnxruntime"][0])
    return versions
