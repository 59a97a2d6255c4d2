"""The labelled objects in a picture, as the `datasets` library and COCO write them."""

from dataclasses import dataclass
from typing import Any

import yaml
from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, TypeAdapter

from onnxship.core.errors import BadInput
from onnxship.data.row import Row

# Labelling tools round, and let a box reach a little over the edge.
OVERHANG = 0.02
CATEGORY = ("category", "category_id", "categories", "label")


class Object(BaseModel):
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    """Left, top, width and height, in pixels."""
    category: Any = Field(validation_alias=AliasChoices(*CATEGORY))
    """A name or an id, left as it is for `LabelMatcher`."""
    iscrowd: bool | None = False


_LIST = TypeAdapter(list[Object])


@dataclass(frozen=True)
class Objects:
    listed: list[Object]
    size: tuple[float | None, float | None]
    """The width and height of the picture that they were marked in, if the data says."""

    def check(self, width: int, height: int, where: str) -> None:
        if all(self.size) and self.size != (width, height):
            raise BadInput(
                f"{where} is labelled for a picture of {self.size[0]:g} x {self.size[1]:g} pixels, and its "
                f"picture has {width} x {height}. Use the pictures that the labels were made for."
            )
        for left, top, wide, high in (one.bbox for one in self.listed):
            edges = (left / width, top / height, (left + wide) / width, (top + high) / height)
            outside = min(edges) < -OVERHANG or max(edges) > 1 + OVERHANG or min(wide, high) < 0
            if outside or max(left + wide, top + high) <= 1:
                raise BadInput(
                    f"{where} has the box [{left:g}, {top:g}, {wide:g}, {high:g}], which does not fit its "
                    f"picture of {width} x {height}. Write boxes as left, top, width and height, in pixels."
                )


def objects_in(row: Row) -> Objects | None:
    """From a list of objects, or from an object of lists. A table's cell holds either as JSON or Python."""
    if (value := row.get("objects")) is None:
        return None
    try:
        value = yaml.safe_load(value) if isinstance(value, str) else value  # YAML reads both spellings.
        if isinstance(value, dict) and "bbox" in value:
            lists = {name: value[name] for name in ("bbox", "iscrowd", *CATEGORY) if value.get(name)}
            value = [dict(zip(lists, one, strict=True)) for one in zip(*lists.values(), strict=True)]
        listed = _LIST.validate_python(value)
    except (ValueError, TypeError, RecursionError, yaml.YAMLError):
        raise row.wrong("objects", 'such as [{"bbox": [10, 20, 64, 48], "category": "cat"}]') from None
    return Objects(listed, (row.optional_number("width"), row.optional_number("height")))
