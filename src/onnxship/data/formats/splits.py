"""Choosing the split to verify on, among a data set's folders or its shards."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from onnxship.core.errors import BadInput

SPLITS = ("validation", "valid", "val", "dev", "evaluation", "eval", "test", "testing", "train", "training")
"""In the order of preference: rows that the model was trained on are the weakest test."""
TRAINING = ("train", "training")
# As in train-00000-of-00002-1a2b3c.parquet, or in 0000.parquet.
SHARD_NUMBER = re.compile(r"[-_]\d+-of-\d+[^.]*|[-_]?\d+(?=\.parquet$)")


def split_in(name: str) -> str | None:
    """The split that a name such as Testing or seg_train stands for."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((split for split in SPLITS if split in words), None)


def choose_split(folder: Path, names: Collection[str]) -> str:
    """The only name, or else the only one that stands for the most preferred split."""
    best = next((own for split in SPLITS if (own := [it for it in names if split_in(it) == split])), [])
    best = [name for name in best if name.lower() == split_in(name)] or best
    # A split with a name that we do not know, such as holdout, is a better test than the training rows.
    is_doubtful = best and split_in(best[0]) in TRAINING
    if len(names) > 1 and (len(best) != 1 or is_doubtful):
        raise unclear_split(folder, names)
    return next(iter(best or names))


def unclear_split(folder: Path, names: Collection[str]) -> BadInput:
    return BadInput(
        f"{folder} holds {', '.join(sorted(names)[:10])}, and it is not clear which split to verify on. "
        "Give --data that subfolder or file."
    )


def shards_by_split(folder: Path, files: Iterable[Path]) -> dict[str, list[Path]]:
    """The Parquet files and the numbered shards, as the Hub keeps them, under their names less the number."""
    shards = defaultdict(list)
    for path in sorted(files):
        if path.suffix == ".parquet" or re.search(r"\d+-of-\d+", path.name):
            name = path.with_name(SHARD_NUMBER.sub("", path.name)).relative_to(folder).as_posix()
            shards[name.removesuffix(".parquet").rstrip("/")].append(path)
    return shards
