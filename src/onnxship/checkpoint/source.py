"""A local folder or a Hub model, behind one interface."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from onnxship.checkpoint.files import list_folder
from onnxship.errors import BadInput
from onnxship.settings import Settings


@dataclass(frozen=True)
class Origin:
    name: str
    revision: str | None
    files: Collection[str]
    fetch: Callable[[Collection[str]], Path]
    """Make these files local, and give the folder that holds them."""
    notes: Sequence[str] = ()
    """What was chosen, renamed or merged to get these files. Notes are published, so they hold no path."""


def open_source(settings: Settings) -> Origin:
    if not settings.is_local:
        from onnxship.hub.download import fetch, pin

        pinned = pin(settings.source, settings.revision)
        return Origin(pinned.repo, pinned.commit, pinned.files, lambda files: fetch(pinned, files))
    folder = Path(settings.source)
    if not folder.exists():
        raise BadInput(f"There is no folder {folder}. Check the path, or give a Hub id such as owner/model.")
    if not folder.is_dir():
        raise BadInput(f"{folder} is a file. Give the folder that holds config.json and the weights.")
    if settings.revision:
        raise BadInput(f"--revision applies to Hub models, and {folder} is a local folder. Leave it out.")
    return Origin(settings.label, None, list_folder(folder), lambda files: folder)


def declared_license(folder: Path) -> str | None:
    """The licence in the front matter of the checkpoint's model card."""
    try:
        before, front_matter, _ = (folder / "README.md").read_text(encoding="utf-8-sig").split("---", 2)
        declared = None if before.strip() else yaml.safe_load(front_matter)["license"]
    except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError):
        return None
    return str(declared[0] if isinstance(declared, list) else declared) if declared else None
