"""Folders: saved by `datasets`, in shards, described by a metadata file, or with a subfolder for each class.

The `datasets` library reads these layouts too, but is not a dependency.
"""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from onnxship.core.errors import BadInput
from onnxship.core.model_files import read_json
from onnxship.data.formats.files import SUFFIXES, read_file
from onnxship.data.formats.splits import choose_split, shards_by_split, split_in, unclear_split
from onnxship.data.labels import Classes, Declared
from onnxship.data.reading import Reading
from onnxship.data.row import Row

METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
MEDIA = {
    "audio": {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au"},
    "image": {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".ppm"},
}
CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini"}


def read_folder(folder: Path, reading: Reading) -> Iterator[Row]:
    subfolders = sorted(entry.name for entry in _entries(folder) if entry.is_dir())
    if (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        for shard in read_json(folder / "state.json").get("_data_files", []):
            if not (folder / shard["filename"]).is_file():
                raise BadInput(f"{folder} lacks {shard['filename']}. Save or copy the data set again.")
            yield from read_file(folder / shard["filename"], reading)
    elif metadata := next((name for name in METADATA if (folder / name).is_file()), None):
        yield from read_file(folder / metadata, reading)
    elif split := _split(folder, subfolders):
        reading.note(f"The data's '{split}' split was used.")
        yield from read_folder(folder / split, reading)
    elif _only_wraps(folder):
        yield from read_folder(folder / subfolders[0], reading)
    elif shards := _shards(folder, reading):
        for path in shards:
            yield from read_file(path, reading)
    else:
        yield from _media(folder, subfolders, reading)


def _split(folder: Path, subfolders: list[str]) -> str | None:
    """The subfolder to verify on, or None if the subfolders are not splits."""
    known = [name for name in subfolders if split_in(name)]
    exact = [name for name in known if name.lower() == split_in(name)]
    # One such name alone may be a class: a train is also a vehicle, and so is a freight train.
    are_several = len(set(map(split_in, known))) > 1
    if subfolders and (
        subfolders == (known if are_several else exact) or (folder / "dataset_dict.json").is_file()
    ):
        return choose_split(folder, subfolders)
    nested = [name for name in known if any(entry.is_dir() for entry in _entries(folder / name))]
    if are_several and max(len(exact), len(nested)) > 1:
        raise unclear_split(folder, subfolders)
    return None


def _shards(folder: Path, reading: Reading) -> list[Path]:
    """Among pictures or clips, only shards that are named for a split are the data."""
    by_split, suffixes = shards_by_split(folder, _files(folder)), MEDIA.get(reading.main_input, set())
    is_named = any(map(split_in, by_split))
    if not by_split or (not is_named and any(_is_among(path, suffixes) for path in _files(folder))):
        return []
    chosen = choose_split(folder, by_split)
    if is_named:
        reading.note(f"The data's '{split_in(chosen)}' split was used.")
    return by_split[chosen]


def _only_wraps(folder: Path) -> bool:
    """Unpacking an archive often leaves its folder inside another."""
    inner = [Path(entry.path) for entry in islice(_entries(folder), 2)]
    return len(inner) == 1 and inner[0].is_dir() and any(entry.is_dir() for entry in _entries(inner[0]))


def _media(folder: Path, subfolders: list[str], reading: Reading) -> Iterator[Row]:
    column, found = reading.main_input, False
    suffixes = MEDIA.get(column, set())
    names = [name for name in subfolders if any(_is_among(path, suffixes) for path in _files(folder / name))]
    classes, index = Classes(names, _doubt(folder, names)), {name: index for index, name in enumerate(names)}
    for path in _files(folder) if suffixes else ():
        if _is_among(path, suffixes):
            found, top = True, path.relative_to(folder).parts[0]
            label = Declared.of(index[top], classes) if top in index else None
            yield Row({column: str(path), "label": label}, f"The folder {folder}")
        else:
            reading.skip(f"files that are not {column} files")
    if not found:
        tables = sorted(
            entry.name for entry in _entries(folder) if _is_among(Path(entry.name), set(SUFFIXES))
        )
        holds = f"holds no {column} files" if suffixes else "was not saved by datasets' save_to_disk()"
        example = f", such as {folder / tables[0]}" if tables else ""
        raise BadInput(f"The folder {folder} {holds}. Give --data the file with the rows{example}.")


def _doubt(folder: Path, names: list[str]) -> str | None:
    """Subfolders that hold folders of the same names may be splits or sources, with the classes below."""
    inner = Counter(entry.name for name in names for entry in _entries(folder / name) if entry.is_dir())
    if len(shared := sorted(name for name, count in inner.items() if count > 1)) < 2:
        return None
    return (
        f"The folders {', '.join(names[:5])} in {folder} are not the model's classes, and several hold "
        f"{', '.join(shared[:5])}. If those are the classes, give --data one of the folders."
    )


def _is_among(path: Path, suffixes: set[str]) -> bool:
    return path.suffix.lower() in suffixes


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below the folder. Symbolic links are followed, unless they form a cycle."""
    if (real := folder.resolve()) not in above:
        for entry in _entries(folder):
            yield from _files(Path(entry.path), (*above, real)) if entry.is_dir() else [Path(entry.path)]


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (
            entry for entry in entries if not entry.name.startswith(".") and entry.name not in CLUTTER
        )
