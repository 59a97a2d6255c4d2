"""What a factory returns. These two classes are public, and import no torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from torch import Tensor, nn

    Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Metric:
    """A figure of your own: the mean of `score` over the samples. `--budget NAME=VALUE` sets its limit."""

    name: str
    score: Callable[[Tensors, Any], float | Tensor]
    """Takes one sample's outputs by name, and PyTorch's outputs or the sample's label."""
    _: KW_ONLY
    against: Literal["fp32", "labels"] = "fp32"
    higher_is_better: bool = True
    limit: float | None = None


@dataclass(frozen=True, kw_only=True)
class Graph:
    """One module to export, with real samples to verify and calibrate it on."""

    name: str
    module: nn.Module
    outputs: Sequence[str]
    """Names for the tensor or tuple that the module returns, or the keys to take from its dict."""
    samples: Iterable[Mapping[str, Any]] | None = None
    """Each holds the keyword arguments of one call. A graph that comes `after` another may have none."""
    axes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """`{tensor: {axis: label}}` for the axes that vary. A label may state a relation: `T = 1 + N + M`."""
    labels: Iterable[Any] | None = None
    """One for each sample, for the metrics against labels."""
    metrics: Sequence[Metric] = ()
    variants: Sequence[str] | None = None
    """This graph's own `--variants`."""
    after: str | None = None
    """The name of an earlier graph, whose outputs feed this one."""
    feed: Callable[[Tensors, Tensors], Mapping[str, Any]] | None = None
    """Makes this graph's inputs from the sample and the earlier graph's outputs. Default: by name."""
    report: Mapping[str, Any] = field(default_factory=dict)
    """Fields for the manifest, the card and the report."""
