"""Paths that the user typed."""

import os
import re
from difflib import get_close_matches
from pathlib import Path

ADDRESS = re.compile(
    r"[a-z][\w+.:-]*:[/\\]"  # s3://bucket, which `Path` folds into s3:/bucket; host:/srv; C:\models
    r"|[\w.-]+@[\w.-]+:"  # user@host:models
    r"|\\\\"  # A Windows share
    r"|(www\.)?(huggingface|hf)\.co/",
    re.IGNORECASE,
)
LOCAL_PATH = re.compile(
    r"""(?: (?<![^\s=:,;'"`(\[{]) (?: (?:~|\.\.?)/ | /[\w.@-]+/ | file:// | [A-Za-z]:[\\/](?!/) | \\\\\w+\\ )
          | ^/[\w.] )
        [^\s'"`,;)]*""",
    re.VERBOSE,
)
"""A path that is absolute or starts with a dot, anywhere in a text. A web address is none."""


def is_address(path: str | Path) -> bool:
    """Whether it names a place on another machine, which would silently become an oddly named folder."""
    return bool(ADDRESS.match(str(path).strip()))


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
