"""The names of a decoder's KV cache tensors, as transformers.js reads them."""

from __future__ import annotations

import re
from functools import cache

PAST, PRESENT = "past_key_values", "present"


@cache
def is_encoder_cache(name: str | None) -> bool:
    """Whether a tensor holds keys or values of the encoder's states."""
    return bool(re.fullmatch(rf"(({PAST}|{PRESENT})\.)?\d+\.encoder\.(key|value)", name or ""))
