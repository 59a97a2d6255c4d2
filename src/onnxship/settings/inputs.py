"""What a run takes beside the checkpoint: the part to export, the user's own code, and the rows."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from onnxship.core.paths import expanded
from onnxship.settings.base import AbsolutePath, Options, Pairs, option


def _pin_function(reference: str) -> str:
    file, _, function = reference.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise ValueError("name a file and a function in it, as in export.py:build")
    return f"{expanded(file).resolve()}:{function}"


Function = Annotated[str, AfterValidator(_pin_function)]
Files = Annotated[
    tuple[AbsolutePath, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str | Path) else given),
]


class SubjectOptions(Options):
    part: Literal["embeddings"] | None = option(
        None, "Export only this part of the model: embeddings.", metavar="NAME", recorded=True
    )
    factory: Function | None = option(
        None, "Export the graphs that this function builds.", metavar="FILE.py:FUNC"
    )
    preprocess: Function | None = option(
        None, "Turn rows into tensors with this function, not the tokenizer.", metavar="FILE.py:FUNC"
    )
    include: Files = option((), "Ship this file in the release too.", metavar="FILE...")


class SampleOptions(Options):
    data: AbsolutePath | None = option(
        None, "Real samples to verify on: JSON Lines, CSV, Parquet, a folder and more.", metavar="PATH"
    )
    columns: Pairs = option(
        {}, "Where the data keeps a value, as in text=review_body.", metavar="NAME=COLUMN..."
    )
    max_samples: int = option(
        1000, "Use at most this many rows of the data.", metavar="N", recorded=True, ge=1
    )
    seed: int = option(0, "Draw and split the rows another way.", metavar="N", recorded=True, ge=0, lt=2**32)
