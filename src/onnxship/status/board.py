"""A catalog's status folder: the page, the reports that it links to, and what was read for it.

Releases never change, so each is read once. The folder can be copied to any web server as it is.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from onnxship.core.hashing import hash_value
from onnxship.core.home import reports_folder
from onnxship.status.record import Night, Summary

T = TypeVar("T")
PAGE, NIGHTS = "index.html", "nights.json"
BY_MODEL, BY_NAME = TypeAdapter(dict[str, Night]), TypeAdapter(dict[str, Summary])


class Board:
    def __init__(self, catalog: Path) -> None:
        self.folder = reports_folder() / "status" / hash_value(catalog.resolve())[:8]
        self.page = self.folder / PAGE
        self.folder.mkdir(parents=True, exist_ok=True)

    def lock(self, name: str) -> FileLock:
        return FileLock(self.folder / f".{name}.lock")

    def nights(self) -> dict[str, Night]:
        return self._load(NIGHTS, BY_MODEL)

    def add_nights(self, nights: Mapping[str, Night]) -> None:
        """A night of only some models leaves the others' results as they are."""
        with self.lock(NIGHTS):
            self.write(NIGHTS, BY_MODEL.dump_json(self.nights() | dict(nights)))

    def summaries(self, place: str) -> dict[str, Summary]:
        """By the releases' names. One whose report is gone must be read again."""
        kept = self._load(_kept(place), BY_NAME)
        return {name: it for name, it in kept.items() if it.report and (self.folder / it.report).exists()}

    def keep(self, place: str, summaries: dict[str, Summary]) -> None:
        self.write(_kept(place), BY_NAME.dump_json(summaries))

    def add_report(self, place: str, release: str, report: str) -> str:
        """Its name is a hash, since other people may have named the release."""
        name = f"{hash_value([place, release])[:12]}.html"
        self.write(name, report.encode())
        return name

    def write(self, name: str, content: bytes) -> None:
        """Whole or not at all: the server may be reading it."""
        (aside := self.folder / f".{name}.partial").write_bytes(content)
        aside.replace(self.folder / name)

    def delete_all_but(self, places: Collection[str], reports: Collection[str]) -> None:
        wanted = {PAGE, NIGHTS, *map(_kept, places), *reports}
        for path in self.folder.iterdir():
            if path.name not in wanted and not path.name.startswith("."):
                path.unlink()

    def _load(self, name: str, kind: TypeAdapter[dict[str, T]]) -> dict[str, T]:
        with suppress(FileNotFoundError, ValidationError):
            return kind.validate_json((self.folder / name).read_bytes())
        return {}


def _kept(place: str) -> str:
    return f"{hash_value(place)[:12]}.json"
