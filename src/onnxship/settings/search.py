"""What the recipe search aims at."""

import re
from typing import Literal

from pydantic import field_validator

from onnxship.settings.base import Options, option


class SearchOptions(Options):
    goal: Literal["latency", "size"] = option(
        "latency", "What to make least within the budget.", metavar="latency|size", recorded=True
    )
    batch: str | None = option(
        None,
        "The batch to optimize and time: N real rows, or NxLENGTH. Default: one row, and for texts 8 too.",
        metavar="N[xLENGTH]",
        recorded=True,
    )
    search_seconds: float = option(
        300, "The time limit of the search for each file.", metavar="SECONDS", recorded=True, ge=0
    )

    @property
    def batch_shape(self) -> tuple[int, int | None] | None:
        if self.batch is None:
            return None
        rows, _, length = self.batch.partition("x")
        return int(rows), int(length) if length else None

    @field_validator("batch", mode="before")
    @classmethod
    def _rows_by_length(cls, batch: object) -> object:
        if batch is not None and not re.fullmatch(r"[1-9]\d{0,3}(x[1-9]\d*)?", str(batch)):
            raise ValueError("give the rows, as in 16, or the rows and their length, as in 16x128")
        return batch and str(batch)
