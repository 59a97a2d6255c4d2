"""Arrays, and the names that transformers and transformers.js give a graph's tensors."""

import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Programs that need only the names start without NumPy.
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = Any

PAST, PRESENT = "past_key_values", "present"
MASK = "attention_mask"
LOGITS_TO_KEEP = "logits_to_keep"
IMAGE_FEATURES, EMBEDDINGS = "image_features", "inputs_embeds"

Tensors = dict[str, Array]
Graph = Callable[[Tensors], Tensors]
"""One graph, ready to run: a session of some runtime, or a PyTorch module."""


@cache
def present_of(past: str) -> str:
    """The output that is this input's next value: `present.0.key`, or for a state `present_conv.0`."""
    return re.sub(f"^({PAST}|past)", PRESENT, past)


def is_cache(name: str) -> bool:
    """Whether this input of a decoder holds keys, values or a recurrent layer's state."""
    return name.startswith("past_")


@cache
def is_encoder_cache(name: str | None) -> bool:
    """Whether a tensor holds keys or values of the encoder's states."""
    return bool(re.fullmatch(rf"({PAST}|{PRESENT})\.\d+\.encoder\.(key|value)", name or ""))
