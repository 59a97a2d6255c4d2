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
    """A figure of your own: a summary of `score` over the samples. `--budget NAME=VALUE` sets its limit."""

    name: str
    score: Callable[..., float | Tensor | None]
    """Takes one sample's outputs by name, and then PyTorch's outputs, the sample's label, or both.

    It gives a number. Unless it is against labels alone, it may also give a tensor of several, or None.
    """
    _: KW_ONLY
    against: Literal["fp32", "labels", "both"] = "fp32"
    summary: str = "mean"
    """What the figure is of all the values: `mean`, `min`, `max`, or a percentile such as `p99`."""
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
    feed: Callable[[Tensors, Tensors], Mapping[str, Any] | None] | None = None
    """Makes this graph's inputs from the sample and the earlier graph's outputs, or gives None to skip it.

    Default: by name.
    """
    report: Mapping[str, Any] = field(default_factory=dict)
    """Fields for the manifest, the card and the report."""
