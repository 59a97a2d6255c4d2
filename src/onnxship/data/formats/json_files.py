"""JSON Lines, JSON documents that hold rows, and COCO's JSON. The content tells them apart, not the suffix.

`pyarrow.json` turns a text that looks like a date into a timestamp, and refuses a list of rows or a column of
both ids and names. `ijson.items` needs the key of the rows in advance, and does not limit nesting.
"""

import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import ijson
from pydantic import BaseModel, ValidationError

from onnxship.core.errors import BadInput, first_line
from onnxship.data import limits
from onnxship.data.formats.text_file import TextFile
from onnxship.data.reading import Reading
from onnxship.data.row import Row

ROW_LISTS = frozenset({"data", "rows", "records", "items", "examples", "samples"})
"""The keys under which a document keeps its rows."""
FIX = 'Write one object on each line, such as {"text": "..."}, or one list of such objects.'
DECODER = json.JSONDecoder(strict=False)  # Scripts that join strings leave unescaped tabs.
Event = tuple[str, Any]
Id = int | str


def read_json_rows(file: TextFile, reading: Reading) -> Iterator[Row]:
    base, is_document = file.path.parent, _is_document(file)
    for where, value in _Document(file) if is_document else _lines(file):
        if isinstance(value, dict):
            yield reading.row(value, where, base)
        elif isinstance(value, str) and is_document:
            yield Row({reading.main_input: value}, where, base)
        else:
            raise BadInput(f"{where} is not a JSON object. {FIX}")


def _is_document(file: TextFile) -> bool:
    with file.open() as text:
        start = text.read(1 << 20)
    first, *rest = start.strip().split("\n", 1)
    if not first.startswith(("[", "{")):
        return False
    try:
        value = json.loads(first)
    except (ValueError, RecursionError):
        is_json = file.suffix == ".json"
        return first.startswith("[") or first.strip() == "{" or (is_json and not first.rstrip().endswith("}"))
    return not rest and (isinstance(value, list) or file.suffix == ".json")


def _lines(file: TextFile) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(file.lines(), start=1):
        if not line.strip():
            continue
        where = file.line(number)
        try:
            value = DECODER.decode(line)
        except RecursionError:
            raise limits.too_deep(where) from None
        except ValueError as error:
            raise BadInput(f"{where} is not valid JSON ({getattr(error, 'msg', error)}). {FIX}") from None
        if line.count("[") + line.count("{") > limits.NESTING and _depth(value) > limits.NESTING:
            raise limits.too_deep(where)
        yield where, value


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while level := [one for one in level if isinstance(one, dict | list)]:
        depth += 1
        level = [inner for one in level for inner in (one.values() if isinstance(one, dict) else one)]
    return depth


class _Document:
    """Streams the rows of a JSON document, and checks each row's length and nesting."""

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._rows = self._length = 0

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        try:
            with self._file.open() as self._text:
                self._events: Iterator[Event] = ijson.basic_parse(self, multiple_values=True, use_float=True)
                for value in self._values():
                    yield self.where, value
                    self._rows, self._length = self._rows + 1, 0
        except ijson.JSONError as error:
            raise BadInput(f"{self.where} is not valid JSON ({first_line(error)}). {FIX}") from None

    @property
    def where(self) -> str:
        return f"Item {self._rows + 1} of {self._file.path}"

    def read(self, size: int) -> bytes:
        """ijson reads the file through this method, which stops a row that is too long."""
        chunk = self._text.read(size)
        self._length += len(chunk)
        if self._length > limits.ROW_LENGTH + size:
            raise limits.too_long(self.where)
        return chunk.encode()

    def _values(self) -> Iterator[Any]:
        for event, _ in self._events:
            if event == "start_map":
                yield from self._object()
            elif event == "start_array" and not self._rows:
                yield from self._items()
            else:
                raise BadInput(f"{self.where} is not a JSON object. {FIX}")

    def _until(self, end: str) -> Iterator[Event]:
        return takewhile(lambda event: event[0] != end, self._events)

    def _items(self) -> Iterator[Any]:
        return (self._value(event, value, depth=0) for event, value in self._until("end_array"))

    def _object(self) -> Iterator[Any]:
        """A row, a wrapper around the rows, or whole columns as pandas writes them by default."""
        members: dict[str, Any] = {}
        before = self._rows
        for _, key in self._until("end_map"):
            event, value = next(self._events)
            if key in ROW_LISTS and event == "start_array" and not self._rows:
                yield from (_named(members.get("columns"), item) for item in self._items())
            else:
                members[key] = self._value(event, value, depth=1)
        if self._rows == before:
            rows = _from_columns(members) if before == 0 else None
            yield from rows or [members]

    def _value(self, event: str, value: Any, depth: int) -> Any:
        if not event.startswith("start_"):
            return value
        builder, level = ijson.ObjectBuilder(), depth
        while True:
            builder.event(event, value)
            level += event.startswith("start_") - event.startswith("end_")
            if level > limits.NESTING:
                raise limits.too_deep(self.where)
            if level == depth:
                return builder.value
            event, value = next(self._events)


def _named(columns: object, item: Any) -> Any:
    """With orient="split", pandas writes the columns' names once, and each row as a list."""
    if isinstance(columns, list) and isinstance(item, list) and len(columns) == len(item):
        return dict(zip(map(str, columns), item, strict=True))
    return item


def _from_columns(members: dict[str, Any]) -> list[dict[str, Any]] | None:
    columns = list(members.values())
    if columns and all(key.isdigit() and isinstance(row, dict) for key, row in members.items()):
        return columns  # pandas' orient="index"
    # One sentence's tokens and tags are lists of equal length, and must not be taken for columns.
    tokens = members.get("tokens")
    if not columns or (isinstance(tokens, list) and all(isinstance(token, str) for token in tokens[:1])):
        return None
    if all(isinstance(column, dict) and list(column) == list(columns[0]) for column in columns):
        columns = [list(column.values()) for column in columns]
    if not all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return None
    return [dict(zip(members, values, strict=True)) for values in zip(*columns, strict=True)]


class Picture(BaseModel):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class Annotation(BaseModel):
    image_id: Id
    category_id: Id | None = None
    bbox: Any = None
    iscrowd: Any = False


class Category(BaseModel):
    id: Id
    name: str


class Coco(BaseModel):
    """COCO lists pictures, annotations and categories apart."""

    images: list[Picture]
    annotations: list[Annotation] | None = None
    categories: list[Category] = []


def read_coco(file: TextFile, reading: Reading) -> Iterator[Row] | None:
    """None if the file holds anything else."""
    try:
        with file.open() as text:
            return _coco_rows(Coco.model_validate_json(text.read()), file.path, reading)
    except ValidationError as error:
        faults = error.errors(include_input=False)
        if any(len(fault["loc"]) < 3 for fault in faults):  # The fault is not inside one of the items.
            return None
        part, index, key, *_ = faults[0]["loc"]
        raise BadInput(
            f"Item {int(index) + 1} of '{part}' in {file.path} has no valid '{key}'. "
            "Export the labels again as COCO JSON."
        ) from None


def _coco_rows(coco: Coco, path: Path, reading: Reading) -> Iterator[Row]:
    names: dict[Id | None, str] = {category.id: category.name for category in coco.categories}
    objects: dict[Id, list[dict[str, Any]]] = {picture.id: [] for picture in coco.images}
    for number, annotation in enumerate(coco.annotations or (), start=1):
        if annotation.image_id not in objects:
            raise BadInput(
                f"Annotation {number} of {path} is for the image {annotation.image_id!r}, which the file "
                "does not list. Remove it, or add its image."
            )
        category = names.get(annotation.category_id, annotation.category_id)
        objects[annotation.image_id].append(annotation.model_dump() | {"category": category})
    base = _pictures_folder(path, coco.images[0].file_name) if coco.images else path.parent
    for number, picture in enumerate(coco.images, start=1):
        values = picture.model_dump(include={"width", "height"})
        values |= {"image": picture.file_name, "objects": objects[picture.id] if coco.annotations else None}
        yield reading.row(values, f"Image {number} of {path}", base)


def _pictures_folder(path: Path, picture: str) -> Path:
    """COCO itself has val2017/ beside annotations/instances_val2017.json. Other tools have images/."""
    split = path.name.partition(".")[0].rpartition("_")[2]
    roots = (path.parent, path.parent / "..")
    places = (root / inner for root in roots for inner in ("", split, "images", f"images/{split}"))
    return next((place for place in places if (place / picture).is_file()), path.parent)
