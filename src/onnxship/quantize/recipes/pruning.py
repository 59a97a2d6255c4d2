"""Removing the feed-forward neurons that matter least on the user's rows, without training.

A removed neuron leaves its mean in the bias. Layer by layer, the weights that read the other neurons are then
refitted, so that the residual stream is again what it was in the whole model.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxship.core.graph_editing import Writer, array_of, constant_of, inputs_of, only_reader
from onnxship.core.tensors import Array
from onnxship.export.record import saliency_key
from onnxship.optimize.exact import graph_file
from onnxship.optimize.passes.rowwise import ELEMENTWISE
from onnxship.quantize.recipes.layers import Layer, find_layers
from onnxship.quantize.recipes.outliers import GROUP
from onnxship.quantize.recipes.stored import on_disk
from onnxship.runtimes.activations import watch

MOST_TOKENS = 8192


class FeedForward(NamedTuple):
    widening: list[Layer]
    """One layer, or both sides of a gate."""
    neurons: list[ir.Value]
    """The values between the layers."""
    narrowing: Layer

    @property
    def stream(self) -> str:
        """The name of its output's sum with the residual stream or, without one, of its output."""
        end = self.narrowing.end
        return str((only_reader(end.outputs[0], "Add") or end).outputs[0].name)


class Kept(NamedTuple):
    """What remains of a feed-forward layer."""

    neurons: Array
    rows: Array
    bias: Array
    """The narrowing layer's weight and bias."""


def find_feed_forwards(graph: ir.Graph) -> dict[str, FeedForward]:
    """By the name of the narrowing layer's weight, in the graph's order."""
    products = [it for it in find_layers(graph) if it.node.op_type == "MatMul" and not it.transposed]
    ends = {layer.end.outputs[0]: layer for layer in products if len(layer.weight.uses()) == 1}
    return {layer.name: found for layer in ends.values() if (found := _ending_in(layer, ends))}


def _ending_in(narrowing: Layer, ends: Mapping[ir.Value, Layer]) -> FeedForward | None:
    neurons = [narrowing.input]
    for value in neurons:  # The list grows until it has reached the widening layers.
        if value not in ends:
            if (node := value.producer()) is None or node.op_type not in ELEMENTWISE:
                return None
            neurons += [it for it in inputs_of(node) if it not in neurons and not _is_scalar(it)]
    widening, inside = [ends[it] for it in neurons if it in ends], {it.producer() for it in neurons}
    is_closed = all({*it.consumers()} <= {*inside, narrowing.node} for it in neurons)
    widens = all(it.features[0] == narrowing.features[1] > it.features[1] for it in widening)
    is_hidden = not any(value.is_graph_output() for value in neurons)
    return FeedForward(widening, neurons, narrowing) if is_closed and widens and is_hidden else None


def _is_scalar(value: ir.Value) -> bool:
    return (constant := constant_of(value)) is not None and constant.size == 1


def can_prune(working: Path, saliency_file: Path) -> bool:
    return saliency_file.exists() and bool(_saliency_of(ir.load(graph_file(working)).graph, saliency_file))


def _saliency_of(graph: ir.Graph, file: Path) -> dict[str, Array]:
    """For each feed-forward layer that can be pruned, its neurons' importance and their means."""
    keys = {name: saliency_key(it.narrowing.rows) for name, it in find_feed_forwards(graph).items()}
    with np.load(file) as recorded:
        return {name: recorded[key] for name, key in keys.items() if key in recorded}


def prune(
    working: Path,
    folder: Path,
    share: float,
    saliency_file: Path,
    cases: Sequence[Path],
    threads: int,
    on_case: Callable[[], None],
) -> None:
    """Copy the graphs in `working` to `folder`, with that `share` of all their layers' neurons."""
    model = ir.load(plain := graph_file(shutil.copytree(working, folder)))
    saliency, layers = _saliency_of(model.graph, saliency_file), find_feed_forwards(model.graph)
    least = np.quantile(np.concatenate([importance for importance, _ in saliency.values()]), 1 - share)

    def tokens_of(*names: str) -> Iterator[Array]:
        """Each value, as the graph now gives it, for the same tokens every time."""
        seen: dict[str, list[Array]] = {name: [] for name in names}
        for values in watch(plain, names, cases, threads):
            on_case()
            for name, value in values.items():
                tokens = value.reshape(-1, value.shape[-1])
                order = np.random.default_rng(0).permutation(len(tokens))
                seen[name].append(tokens[order[: MOST_TOKENS // len(cases)]])
        return map(np.concatenate, seen.values())

    streams = [layers[name].stream for name in saliency]
    wanted, kept = dict(zip(streams, tokens_of(*streams), strict=True)), {}
    for name, (importance, means) in saliency.items():
        layer = layers[name]
        count = max(round(np.count_nonzero(importance >= least) / GROUP), 1) * GROUP
        neurons, rows = np.sort(np.argsort(-importance, kind="stable")[:count]), layer.narrowing.rows
        given, stream = tokens_of(str(layer.narrowing.input.name), layer.stream)
        bias = layer.narrowing.bias
        if bias is None:  # Without one, there is no place for a mean.
            means = np.zeros_like(means)
        removed = np.setdiff1d(np.arange(len(means)), neurons)
        missing = wanted[layer.stream] - stream + (given - means)[:, removed] @ rows[:, removed].T
        change, shift = _ridge(given[:, neurons], missing, with_shift=bias is not None)
        shift += rows[:, removed] @ means[removed] + (0 if bias is None else array_of(bias))
        kept[name] = Kept(neurons, rows[:, neurons] + change.T, shift)
        _narrow(layer, kept[name], folder)
        ir.save(model, plain)
    for path in set(folder.glob("*.onnx")) - {plain}:
        layers = find_feed_forwards((model := ir.load(path)).graph)
        for name, own in kept.items():
            _narrow(layers[name], own, folder)
        ir.save(model, path)


def _ridge(given: Array, wanted: Array, *, with_shift: bool) -> tuple[Array, Array]:
    """The weights and the shift that give `wanted`. The penalty is a neuron's mean energy."""
    centre, shift = (it.mean(axis=0) * with_shift for it in (given, wanted))
    gram = (centred := given - centre).T @ centred
    gram[np.diag_indices_from(gram)] += gram.diagonal().mean() or 1
    weights = np.linalg.solve(gram, centred.T @ wanted)
    return weights, shift - centre @ weights


def _narrow(layer: FeedForward, kept: Kept, folder: Path) -> None:
    for own in layer.widening:
        bias = None if own.bias is None else array_of(own.bias)[kept.neurons]
        _set_weights(own, own.rows[kept.neurons], bias, folder)
    _set_weights(layer.narrowing, kept.rows, None if layer.narrowing.bias is None else kept.bias, folder)
    for value in (*layer.neurons, *(own.node.outputs[0] for own in layer.widening)):
        value.shape = value.shape and ir.Shape([*value.shape[:-1], len(kept.neurons)])


def _set_weights(layer: Layer, rows: Array, bias: Array | None, folder: Path) -> None:
    if bias is not None:  # Layers may share a bias, so this one gets its own.
        end = layer.end
        end.replace_input_with(end.inputs.index(layer.bias), Writer(end).constant(bias))
    layer.weight.const_value = on_disk(folder, layer.name, rows.T)
    layer.weight.shape = ir.Shape(rows.T.shape)
