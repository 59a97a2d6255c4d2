"""Which rows to tune and verify on."""

from onnxship.settings.base import AbsolutePath, Options, Pairs, option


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
