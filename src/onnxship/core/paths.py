"""Paths that the user typed."""

import os
from difflib import get_close_matches
from pathlib import Path


def expanded(path: str | Path) -> Path:
    """With `~` as the home folder. `Path.expanduser` would raise on a name that only starts with one."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def similar_path(path: Path) -> Path | None:
    """What a mistyped path probably meant: each part that is missing, replaced by the nearest name."""
    found = Path(path.anchor)
    for part in path.parts[bool(path.anchor) :]:
        try:
            names = [part] if (found / part).exists() else [entry.name for entry in found.iterdir()]
        except OSError:
            return None
        if not (nearest := get_close_matches(part, names, n=1, cutoff=0.8)):
            return None
        found /= nearest[0]
    return found


def nearest_existing(path: Path) -> Path:
    """The path itself, or the folder in which it would have to be made."""
    return next(found for found in (path, *path.parents) if found.exists())
