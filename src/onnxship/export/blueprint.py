"""All that the export needs of a model, whichever kind it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from onnxship.export.record import Usage

if TYPE_CHECKING:
    from onnxship.export.network import Network


@dataclass(frozen=True)
class Blueprint:
    networks: Iterable[Network]
    usage: Usage | None = None
    """Without it, the model card's example runs a test vector."""
    facts: dict[str, str] = field(default_factory=dict)
    """For the metadata of every file."""
    max_length: int | None = None
    notes: Callable[[], list[str]] = list
    """To be called once the networks have run."""
    untested: Callable[[], list[str]] = list
