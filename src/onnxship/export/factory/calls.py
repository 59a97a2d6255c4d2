"""Calling the user's module, feed and metrics. They take tensors, and our cases hold arrays."""

import base64
import inspect
import pickle
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn

from onnxship.core.errors import BadInput
from onnxship.core.tensors import Array, Tensors
from onnxship.export.factory.graph import Graph, Metric
from onnxship.export.network import as_torch
from onnxship.gate.measures.outputs import Scorer
from onnxship.pipelines.user_code import users_fault

# An exact answer makes a signal-to-noise ratio infinite, which JSON cannot hold.
LARGEST_SCORE = 1e30
HALF = (torch.float16, torch.bfloat16)
_widened: WeakSet[nn.Module] = WeakSet()
"""The layers that came in half precision. `float()` works in place, and a layer may be wrapped again."""
FAKE_QUANTIZATION_NOTE = (
    "The network was trained with fake quantization. The fp32 file and the reference answers have its "
    "rounded weights, and clip its activations without rounding them. "
    "The int8 file keeps the learned scales."
)


class Named(nn.Module):
    """The user's module in fp32, with its outputs by name."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.name, self.outputs = graph.name, graph.outputs
        layers = list(graph.module.modules())
        _widened.update(it for it in layers if any(own.dtype in HALF for own in it.parameters(recurse=False)))
        self.widened = any(layer in _widened for layer in layers)
        self.module = (graph.module.float() if self.widened else graph.module).cpu()
        self.learned_scales = _freeze_fake_quantization(self.module)
        self.eval()

    def forward(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        given = self.module(**inputs)
        if isinstance(given, Mapping):
            found, what = {name: given.get(name) for name in self.outputs}, f"the keys {list(given)}"
        else:
            values = given if isinstance(given, tuple | list) else [given]
            found = dict(zip(self.outputs, values, strict=True)) if len(values) == len(self.outputs) else {}
            what = f"({', '.join(type(value).__name__ for value in values)})"
        tensors = {name: value for name, value in found.items() if isinstance(value, Tensor)}
        if len(tensors) != len(self.outputs):
            raise BadInput(
                f"The graph '{self.name}' names {list(self.outputs)}, but its module returns {what}. "
                "Give one name for each tensor."
            )
        return tensors

    def arrays(self, sample: object, where: str) -> Tensors:
        if not isinstance(sample, Mapping):
            raise BadInput(
                f"{where} is a {type(sample).__name__}. Give a dict of tensors, by forward's names."
            )
        arrays = {}
        for name, value in sample.items():
            if value is None:
                continue
            try:
                tensor = torch.as_tensor(value).detach().cpu()
            except (TypeError, ValueError, RuntimeError):
                raise BadInput(
                    f"{where} has a {type(value).__name__} as '{name}'. Give only tensors."
                ) from None
            widen = tensor.dtype == torch.bfloat16 or (self.widened and tensor.dtype in HALF)
            arrays[name] = (tensor.float() if widen else tensor).numpy().copy()
        return arrays

    def check_fit(self, inputs: Tensors, where: str) -> None:
        signature = inspect.signature(self.module.forward)
        try:
            signature.bind(**inputs)
        except TypeError as error:
            raise BadInput(
                f"{where} does not fit forward({', '.join(signature.parameters)}): {error}. It has "
                f"{', '.join(inputs) or 'nothing'}. Give each sample forward's arguments and no others."
            ) from None
        if shared := inputs.keys() & set(self.outputs):
            raise BadInput(
                f"The graph '{self.name}' has '{shared.pop()}' as an input and an output. Rename the output."
            )

    def fed_inputs(
        self, feed: Callable[..., object] | None, sample: Tensors, outputs: Tensors
    ) -> Tensors | None:
        """The inputs of a graph that comes after another, given that one's `outputs`. None if it skips."""
        if feed is None:
            parameters = inspect.signature(self.module.forward).parameters
            return {name: array for name, array in (sample | outputs).items() if name in parameters}
        with users_fault(f"The feed of '{self.name}'"), torch.no_grad():
            made = feed(as_torch(sample), as_torch(outputs))
        return None if made is None else self.arrays(made, f"What the feed of '{self.name}' returns")


def pack_label(label: object) -> str:
    return base64.b64encode(pickle.dumps(label)).decode()


def scorer(metric: Metric) -> Scorer:
    what = f"The metric '{metric.name}'"

    def score(outputs: Tensors, reference: Tensors, label: Any) -> Array:
        others: list[Any] = [] if metric.against == "labels" else [as_torch(reference)]
        if metric.against != "fp32":  # The label is one that `pack_label` wrote into our own store.
            others.append(pickle.loads(base64.b64decode(label)))
        with users_fault(what):
            given = metric.score(as_torch(outputs), *others)
            values = torch.as_tensor([] if given is None else given, dtype=torch.float64).ravel()
        if values.isnan().any():
            raise BadInput(f"{what} gave NaN on a sample. Make it give a number for each.")
        if metric.against == "labels" and len(values) != 1:
            raise BadInput(
                f"{what} gave {len(values)} values for a sample, and one against labels must give one. "
                'Reduce them, or use against="both".'
            )
        return values.detach().clip(-LARGEST_SCORE, LARGEST_SCORE).numpy()

    return score


def _freeze_fake_quantization(network: nn.Module) -> bool:
    """Turn torch.ao's fake quantization into arithmetic that keeps its scales. Gives whether there was any.

    Weights stay rounded. Activations are clipped as in training, but not rounded: at the edge of a step the
    order of a sum decides a value, and no two runtimes would agree. The int8 file rounds them again.
    """
    # Not named_children(), which leaves out the repeats of a module that several layers share.
    found: list[tuple[nn.Module, str, Any]] = [
        (owner, name, child)
        for owner in network.modules()
        for name, child in owner._modules.items()
        if hasattr(child, "fake_quant_enabled")
    ]
    for owner, name, child in found:
        observer = getattr(child, "activation_post_process", None)
        learned = child.fake_quant_enabled[0] and not getattr(observer, "is_dynamic", False)
        setattr(owner, name, _Frozen(child, rounds="weight" in name) if learned else nn.Identity())
    return bool(found) or any(isinstance(module, _Frozen) for module in network.modules())


class _Frozen(nn.Module):
    """Its observer would go on moving the scale with every input, even outside training."""

    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, learned: Any, *, rounds: bool) -> None:
        super().__init__()
        self.rounds, self.axis = rounds, max(getattr(learned, "ch_axis", 0), 0)
        zero = learned.zero_point.detach().float()
        self.register_buffer("scale", learned.scale.detach().clone())
        self.register_buffer("low", learned.quant_min - zero)
        self.register_buffer("high", learned.quant_max - zero)
        self.bounds = float(self.low.min()), float(self.high.max())

    def forward(self, given: Tensor) -> Tensor:
        if not self.rounds and len(self.scale) == 1:
            return (given / self.scale[0]).clamp(*self.bounds) * self.scale[0]
        shape = [-1 if axis == self.axis else 1 for axis in range(given.ndim)]
        scale, low, high = (value.reshape(shape) for value in (self.scale, self.low, self.high))
        steps = given * (1 / scale)
        return torch.minimum(torch.maximum(steps.round() if self.rounds else steps, low), high) * scale
