"""COCO's JSON, which lists pictures, annotations and categories apart."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from onnxship.core.errors import BadInput
from onnxship.data.formats.text_file import TextFile
from onnxship.data.reading import Reading
from onnxship.data.row import Row

Id = int | str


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
    images: list[Picture]
    annotations: list[Annotation] | None = None
    categories: list[Category] = []


def read_coco(file: TextFile, reading: Reading) -> Iterator[Row] | None:
    """None if the file holds anything else."""
    try:
        with file.open() as text:
            return _rows(Coco.model_validate_json(text.read()), file.path, reading)
    except ValidationError as error:
        faults = error.errors(include_input=False)
        if any(len(fault["loc"]) < 3 for fault in faults):  # The fault is not inside one of the items.
            return None
        part, index, key, *_ = faults[0]["loc"]
        raise BadInput(
            f"Item {int(index) + 1} of '{part}' in {file.path} has no valid '{key}'. "
            "Export the labels again as COCO JSON."
        ) from None


def _rows(coco: Coco, path: Path, reading: Reading) -> Iterator[Row]:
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
