"""Reading the rows under --data, one at a time: from a file, or from a folder in one of the usual layouts.

A folder may be saved by `datasets`, hold splits or shards, have a metadata file, or have a subfolder for each
class. The `datasets` library reads these layouts too, but is not a dependency.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from onnxship.core.errors import BadInput
from onnxship.core.model_files import read_json
from onnxship.core.paths import similar_path
from onnxship.data import limits
from onnxship.data.formats.csv_files import read_csv, read_lines
from onnxship.data.formats.json_files import read_coco, read_json_rows
from onnxship.data.formats.npz import read_npz
from onnxship.data.formats.text_file import GZIP, TextFile, unpacked
from onnxship.data.labels import Classes, Declared
from onnxship.data.reading import Reading
from onnxship.data.row import Row

TEXT_READERS = {
    ".jsonl": read_json_rows,
    ".ndjson": read_json_rows,
    ".json": read_json_rows,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".txt": read_lines,
}
SUFFIXES = (*TEXT_READERS, ".gz", ".xlsx", ".parquet", ".arrow", ".npz")
NOT_READ = {
    b"PK\x03\x04": "is a zip archive, or a workbook that does not end in .xlsx. Unpack or rename it",
    b"\xd0\xcf\x11\xe0": "is an old or encrypted Excel workbook. Save the sheet as .xlsx or CSV UTF-8",
    b"\x28\xb5\x2f\xfd": "is compressed, and not with gzip. Unpack it",
    b"version https://git-lfs": "is a Git LFS pointer. Run git lfs pull",
}
METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
MEDIA = {
    "audio": {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au"},
    "image": {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".ppm"},
}
CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini"}
SPLITS = ("validation", "valid", "val", "dev", "evaluation", "eval", "test", "testing", "train", "training")
"""In the order of preference: rows that the model was trained on are the weakest test."""
TRAINING = ("train", "training")
# As in train-00000-of-00002-1a2b3c.parquet, or in 0000.parquet.
SHARD_NUMBER = re.compile(r"[-_]\d+-of-\d+[^.]*|[-_]?\d+(?=\.parquet$)")


def read_rows(path: Path, reading: Reading | None = None) -> Iterator[Row]:
    """Without a `reading`, the rows are taken to be texts."""
    reading = reading or Reading()
    if path.is_dir():
        yield from _read_folder(path, reading)
    elif path.is_file():
        yield from _read_file(path, reading)
    elif path.exists():
        raise BadInput(f"{path} is a pipe or a device, and the data is read more than once. Save it first.")
    else:
        similar = similar_path(path)
        fix = f"Did you mean {similar}?" if similar else "Check the path given as --data."
        raise BadInput(f"The data file {path} does not exist. {fix}")
    reading.check_chosen(path)


def _read_file(path: Path, reading: Reading) -> Iterator[Row]:
    """With the reader that the file's suffix and its first bytes call for."""
    if (size := path.stat().st_size) > limits.FILE_BYTES:
        raise BadInput(
            f"{path} has {size / 2**30:.1f} GiB, and a data file may have {limits.FILE_BYTES >> 30} GiB. "
            "Save a few thousand of its rows in a file of their own."
        )
    with path.open("rb") as file:
        start = file.read(64)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not start:
        raise BadInput(f"{path} is empty, and so has no rows. Save it again, or leave out --data.")
    if start.startswith(GZIP) and suffix in (".parquet", ".pq", ".arrow", ".npz", ".xlsx", ".tar", ".tgz"):
        raise BadInput(f"{path} is compressed, and only text formats are read that way. Unpack it.")
    if suffix == ".npz":
        return read_npz(path, reading)
    if suffix in (".xlsx", ".xlsm") and start.startswith(b"PK"):
        from onnxship.data.formats.workbooks import read_workbook

        return read_workbook(path, reading)
    if problem := next((problem for mark, problem in NOT_READ.items() if start.startswith(mark)), None):
        raise BadInput(f"{path} {problem}.")
    if suffix in (".parquet", ".pq", ".arrow"):
        from onnxship.data.formats.arrow import read_arrow, read_parquet

        return (read_arrow if suffix == ".arrow" else read_parquet)(path, reading)
    return _read_text(path, suffix, reading)


def _read_text(path: Path, suffix: str, reading: Reading) -> Iterator[Row]:
    with unpacked(path) as file:
        is_json = file.read(64).translate(None, b"\0\xef\xbb\xbf\xff\xfe \t\r\n").startswith((b'{"', b'[{"'))
    if not is_json and suffix not in TEXT_READERS:
        raise BadInput(
            f"The name of {path} does not tell its format. Give --data a folder, or a file that ends in "
            f"one of {', '.join(SUFFIXES)}."
        )
    text = TextFile(path, suffix)
    if suffix == ".json" and reading.main_input == "image" and (pictures := read_coco(text, reading)):
        return pictures
    return (read_json_rows if is_json else TEXT_READERS[suffix])(text, reading)


def _read_folder(folder: Path, reading: Reading) -> Iterator[Row]:
    subfolders = sorted(entry.name for entry in _entries(folder) if entry.is_dir())
    if (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        for shard in read_json(folder / "state.json").get("_data_files", []):
            if not (folder / shard["filename"]).is_file():
                raise BadInput(f"{folder} lacks {shard['filename']}. Save or copy the data set again.")
            yield from _read_file(folder / shard["filename"], reading)
    elif metadata := next((name for name in METADATA if (folder / name).is_file()), None):
        yield from _read_file(folder / metadata, reading)
    elif split := _split(folder, subfolders):
        reading.note(f"The data's '{split}' split was used.")
        yield from _read_folder(folder / split, reading)
    elif _only_wraps(folder):
        yield from _read_folder(folder / subfolders[0], reading)
    elif shards := _shards(folder, reading):
        for path in shards:
            yield from _read_file(path, reading)
    else:
        yield from _media(folder, subfolders, reading)


def _split(folder: Path, subfolders: list[str]) -> str | None:
    """The subfolder to verify on, or None if the subfolders are not splits."""
    known = [name for name in subfolders if _split_in(name)]
    exact = [name for name in known if name.lower() == _split_in(name)]
    # One such name alone may be a class: a train is also a vehicle, and so is a freight train.
    are_several = len(set(map(_split_in, known))) > 1
    are_splits = subfolders == (known if are_several else exact) or (folder / "dataset_dict.json").is_file()
    if subfolders and are_splits:
        return _choose_split(folder, subfolders)
    nested = [name for name in known if any(entry.is_dir() for entry in _entries(folder / name))]
    if are_several and max(len(exact), len(nested)) > 1:
        raise _unclear_split(folder, subfolders)
    return None


def _split_in(name: str) -> str | None:
    """The split that a name such as Testing or seg_train stands for."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((split for split in SPLITS if split in words), None)


def _choose_split(folder: Path, names: Collection[str]) -> str:
    """The only name, or else the only one that stands for the most preferred split."""
    best = next((own for split in SPLITS if (own := [it for it in names if _split_in(it) == split])), [])
    best = [name for name in best if name.lower() == _split_in(name)] or best
    # A split with a name that we do not know, such as holdout, is a better test than the training rows.
    is_doubtful = best and _split_in(best[0]) in TRAINING
    if len(names) > 1 and (len(best) != 1 or is_doubtful):
        raise _unclear_split(folder, names)
    return next(iter(best or names))


def _unclear_split(folder: Path, names: Collection[str]) -> BadInput:
    return BadInput(
        f"{folder} holds {', '.join(sorted(names)[:10])}, and it is not clear which split to verify on. "
        "Give --data that subfolder or file."
    )


def _shards(folder: Path, reading: Reading) -> list[Path]:
    """One split's Parquet files or numbered shards, as the Hub keeps them.

    Among pictures or clips, only shards that are named for a split are the data.
    """
    by_split, suffixes = defaultdict(list), MEDIA.get(reading.main_input, set())
    for path in sorted(_files(folder)):
        if path.suffix == ".parquet" or re.search(r"\d+-of-\d+", path.name):
            name = path.with_name(SHARD_NUMBER.sub("", path.name)).relative_to(folder).as_posix()
            by_split[name.removesuffix(".parquet").rstrip("/")].append(path)
    is_named = any(map(_split_in, by_split))
    if not by_split or (not is_named and _holds_any(folder, suffixes)):
        return []
    chosen = _choose_split(folder, by_split)
    if is_named:
        reading.note(f"The data's '{_split_in(chosen)}' split was used.")
    return by_split[chosen]


def _only_wraps(folder: Path) -> bool:
    """Unpacking an archive often leaves its folder inside another."""
    inner = [Path(entry.path) for entry in islice(_entries(folder), 2)]
    return len(inner) == 1 and inner[0].is_dir() and any(entry.is_dir() for entry in _entries(inner[0]))


def _media(folder: Path, subfolders: list[str], reading: Reading) -> Iterator[Row]:
    column, found = reading.main_input, False
    suffixes = MEDIA.get(column, set())
    names = [name for name in subfolders if _holds_any(folder / name, suffixes)]
    classes, index = Classes(names, _doubt(folder, names)), {name: index for index, name in enumerate(names)}
    for path in _files(folder) if suffixes else ():
        if path.suffix.lower() in suffixes:
            found, top = True, path.relative_to(folder).parts[0]
            label = Declared.of(index[top], classes) if top in index else None
            yield Row({column: str(path), "label": label}, f"The folder {folder}")
        else:
            reading.skip(f"files that are not {column} files")
    if not found:
        tables = sorted(entry.name for entry in _entries(folder) if entry.name.lower().endswith(SUFFIXES))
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


def _holds_any(folder: Path, suffixes: set[str]) -> bool:
    return any(path.suffix.lower() in suffixes for path in _files(folder))


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below the folder. Symbolic links are followed, unless they form a cycle."""
    if (real := folder.resolve()) not in above:
        for entry in _entries(folder):
            yield from _files(Path(entry.path), (*above, real)) if entry.is_dir() else [Path(entry.path)]


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (it for it in entries if not it.name.startswith(".") and it.name not in CLUTTER)
