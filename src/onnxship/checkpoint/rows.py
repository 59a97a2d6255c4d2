"""The drawn rows as a result in the store. They depend on the data and the processor, not on the weights."""

import pickle
from pathlib import Path
from typing import Any

from onnxship.core.hashing import fingerprint, hash_file, walk
from onnxship.core.model_files import companion_files, list_folder, read_modules
from onnxship.core.store import Entry, cached, in_use
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import TaskSettings
from onnxship.pipelines.selection import Selection, select_samples


class Rows(Entry):
    """Its folder holds the pickled `selection`, and the hashes of the `media` files that those rows name."""

    settled: bool
    """Whether the data stayed as it was while it was read."""

    def load(self, name: str) -> Any:
        return pickle.loads((self.folder / name).read_bytes())

    def is_current(self) -> bool:
        media = self.load("media").items()
        return self.settled and all(path.is_file() and hash_file(path) == digest for path, digest in media)


class _NotingPaths(pickle.Pickler):
    """Finds every path in the rows, whatever types a task keeps them in."""

    paths: set[Path]

    def persistent_id(self, value: object) -> None:
        if isinstance(value, Path):
            self.paths.add(value)


def rows_of(task: HubTask) -> Selection:
    """`select_samples(task)`, with the data parsed once for all steps and runs."""
    data, folder = task.files.data, task.files.folder
    # The user's own function may read files that no row names.
    if task.files.preprocess or not (data and (data.is_file() or data.is_dir())):
        return select_samples(task)

    def draw(entry: Path) -> Rows:
        with (entry / "selection").open("wb") as file:
            (pickler := _NotingPaths(file)).paths = set()
            pickler.dump(select_samples(task))
        (entry / "media").write_bytes(pickle.dumps({path: hash_file(path) for path in pickler.paths}))
        return Rows(settled=_state_of(data) == state)

    state = _state_of(data)
    processor = fingerprint(folder, companion_files(list_folder(folder), read_modules(folder)))
    settings = task.settings.model_dump(include=set(TaskSettings.model_fields))
    inputs = [type(task.head).__name__, settings, processor, state]
    with in_use():
        rows = cached(Rows, inputs, draw, force=task.settings.force, quiet=True, holds=Rows.is_current)
        return rows.load("selection")


def _state_of(data: Path) -> str:
    """A folder may hold a million pictures, of which few are drawn. So its files count by size and time."""
    if data.is_file():
        return ascii([data, hash_file(data)])
    stats = ((path, path.stat()) for path in walk(data, skip=lambda folder: False))
    return ascii(sorted((path, stat.st_size, stat.st_ctime_ns) for path, stat in stats))
