"""Arrays, and the things that answer them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Model = Callable[[Tensors], Tensors]
"""One graph, ready to run: a session of some runtime, or a PyTorch module."""
Models = Callable[[str], Model]
"""Opens a graph by its name."""
