"""Whether a folder holds the release that its manifest describes."""

import json
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_file
from onnxship.core.manifest import MANIFEST, README, Manifest

FORMAT_VERSION = 1


def parse_manifest(text: bytes | None) -> Manifest | None:
    """None for anything but a manifest whose files all lie inside the release."""
    refuse_newer_format(text, MANIFEST)
    try:
        manifest = Manifest.model_validate_json(text or b"")
    except ValidationError:
        return None
    paths = map(PurePosixPath, (*manifest.files, *(verdict.file for verdict in manifest.every_verdict)))
    return None if any(path.is_absolute() or ".." in path.parts for path in paths) else manifest


def refuse_newer_format(text: bytes | None, name: str) -> None:
    """What a later onnxship wrote must not pass for a damaged file, which would be replaced."""
    with suppress(ValueError, KeyError, TypeError):
        if (version := json.loads(text or b"")["format_version"]) > FORMAT_VERSION:
            raise BadInput(
                f"The last release's {name} has format {version}, and this onnxship reads up to "
                f"{FORMAT_VERSION}. Upgrade onnxship. Nothing was replaced or published."
            )


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST
    return parse_manifest(path.read_bytes() if path.is_file() else None)


def fixed_files(manifest: Manifest) -> dict[str, str]:
    """All but the README, which its owner may edit at any time."""
    return {name: sha256 for name, sha256 in manifest.files.items() if name != README}


def altered_files(folder: Path, manifest: Manifest) -> list[str]:
    return [
        name
        for name, sha256 in fixed_files(manifest).items()
        if not (folder / name).is_file() or hash_file(folder / name) != sha256
    ]


def same_release(one: Manifest, other: Manifest) -> bool:
    first, second = (side.model_copy(update={"files": fixed_files(side)}) for side in (one, other))
    return first == second
