"""Which rows to tune and verify on."""

from onnxship.options.base import AbsolutePath, Options, option


class SampleOptions(Options):
    data: AbsolutePath | None = option(None, "Real samples to verify on, as JSON Lines.", metavar="FILE")
    max_samples: int = option(
        1000, "Use at most this many rows of the data.", metavar="N", recorded=True, ge=1
    )
