"""Calling the user's factory, and refusing graphs that are not described soundly."""

import ast
import json
import operator
import random
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import count

import numpy as np
import torch

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.variants import VARIANTS
from onnxship.export.factory.graph import Graph, Metric
from onnxship.export.network import Shapes, Sizes, varying_together
from onnxship.export.record import Axes
from onnxship.gate.budget import COMMON
from onnxship.gate.measures.outputs import Outputs, OwnMetric
from onnxship.pipelines.user_code import UserFunction, users_fault
from onnxship.settings.records import UserFiles
from onnxship.settings.values import FILE_STEM

OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
SUMMARY = re.compile(r"mean|min|max|p\d\d?(\.\d+)?")


def build_graphs(files: UserFiles) -> dict[str, Graph]:
    """The factory's graphs by name. The random generators are seeded, since several steps call it."""
    assert files.factory
    factory = UserFunction(files.factory)
    build = factory.load()
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    with users_fault(str(factory)):
        built = build(files.folder, files.data)
    built = [built] if isinstance(built, Graph) else built
    if not (isinstance(built, list | tuple) and built and all(isinstance(graph, Graph) for graph in built)):
        raise BadInput(
            f"{factory} returned {type(built).__name__}. Return a list of one or more onnxship.Graph."
        )
    graphs: dict[str, Graph] = {}
    for graph in built:
        if problem := _problem(graph, graphs):
            raise BadInput(f"The graph '{graph.name}' of {factory} {problem}")
        graphs[graph.name] = graph
    return graphs


def measure_of(graph: Graph) -> Outputs:
    metrics = (
        OwnMetric(
            name=metric.name,
            on_labels=metric.against == "labels",
            percentile=_percentile(metric),
            higher_is_better=metric.higher_is_better,
            limit=metric.limit,
        )
        for metric in graph.metrics
    )
    return Outputs(output=graph.outputs[0], metrics=tuple(metrics))


def _problem(graph: Graph, earlier: Mapping[str, Graph]) -> str | None:
    if not (isinstance(graph.name, str) and FILE_STEM.fullmatch(graph.name)):
        return "needs a name that can be a file's stem: letters, digits, '.', '_' and '-'."
    if _files(graph.name) & {file for name in earlier for file in _files(name)}:
        return "would share a file with another graph. Give it another name."
    if not isinstance(graph.module, torch.nn.Module):
        return f"has a {type(graph.module).__name__} as its module. Give a torch.nn.Module."
    if not _are_names(graph.outputs):
        return 'needs a list of different names as its outputs, such as ["logits"].'
    if graph.after is not None and graph.after not in earlier:
        return f"comes after '{graph.after}', which is not among the graphs before it. Return that one first."
    if graph.after is None and (graph.samples is None or graph.feed):
        return "needs samples of its own, or `after` with the name of the graph that feeds it."
    if graph.variants is not None and not _are_names(graph.variants):
        return 'needs a list of different names as its variants, such as ["fp32", "int8"].'
    if unknown := [variant for variant in graph.variants or () if variant not in VARIANTS]:
        return f"asks for the variant '{unknown[0]}'. {did_you_mean(unknown[0], VARIANTS)}"
    try:
        json.dumps(dict(graph.report), allow_nan=False)
    except (TypeError, ValueError) as error:
        return f"has a report that JSON cannot hold ({error}). Use numbers, texts, lists and dicts."
    return _metric_problem(graph)


def _metric_problem(graph: Graph) -> str | None:
    taken = {*COMMON, *Outputs().limits}
    for metric in graph.metrics:
        if not isinstance(metric, Metric) or metric.against not in ("fp32", "labels", "both"):
            return 'needs each metric as onnxship.Metric(name, score, against="fp32", "labels" or "both").'
        if metric.name in taken:
            return f"has a metric called '{metric.name}', as another figure is. Give it another name."
        if metric.against != "fp32" and graph.labels is None:
            return f"has no labels for its metric '{metric.name}'. Give labels, one for each sample."
        if problem := _summary_problem(metric):
            return f"has the summary {metric.summary!r} for its metric '{metric.name}'{problem}"
        taken.add(metric.name)
    return None


def _summary_problem(metric: Metric) -> str | None:
    if not SUMMARY.fullmatch(str(metric.summary)):
        return '. Give "mean", "min", "max" or a percentile such as "p99".'
    percentile = _percentile(metric)
    if percentile is not None and (percentile > 50 if metric.higher_is_better else percentile < 50):
        return (
            ", which looks at the best values and would overlook the bad ones. "
            f"Take the other end, or set higher_is_better={not metric.higher_is_better}."
        )
    return None


def _percentile(metric: Metric) -> float | None:
    named = {"mean": None, "min": 0, "max": 100}
    return named[metric.summary] if metric.summary in named else float(metric.summary[1:])


def _are_names(names: Sequence[str]) -> bool:
    listed = isinstance(names, list | tuple) and all(isinstance(name, str) and name for name in names)
    return listed and 0 < len(names) == len(set(names))


def _files(name: str) -> set[str]:
    return {variant.file(name).lower() for variant in VARIANTS.values()}


def declared_axes(graph: Graph, untested: list[str], seen: Sequence[Shapes]) -> Axes:
    """Every axis that varies gets a name. Declared ones that never do are added to `untested`."""
    axes: Axes = {tensor: {} for tensor in seen[0]}
    sizes: dict[str, Sizes] = {}
    relations: dict[str, str] = {}
    for tensor, labels in graph.axes.items():
        if tensor not in axes:
            raise _wrong(graph, f"name '{tensor}', which is no input or output. {did_you_mean(tensor, axes)}")
        if not isinstance(labels, Mapping):
            raise _wrong(graph, f'give {labels!r} for {tensor}. Write {{axis: label}}, as in {{0: "batch"}}.')
        rank = len(seen[0][tensor])
        for axis, label in labels.items():
            if not (isinstance(axis, int) and -rank <= axis < rank and isinstance(label, str) and label):
                raise _wrong(graph, f"name axis {axis!r} of {tensor}, which has {rank} axes. Correct it.")
            name, stated, relation = (part.strip() for part in label.partition("="))
            if stated or not name.isidentifier():
                relations[name] = relation or name
            own = tuple(shapes[tensor][axis] for shapes in seen)
            if sizes.setdefault(name, own) != own:
                ours, theirs = next(pair for pair in zip(own, sizes[name], strict=True) if pair[0] != pair[1])
                raise _wrong(
                    graph,
                    f"call axis {axis} of {tensor} '{name}', but in one sample it is {ours} where {name} is "
                    f"{theirs}. Give it a label of its own.",
                )
            axes[tensor][axis % rank] = name
    for name, relation in relations.items():
        _check_relation(graph, name, relation, sizes)
    untested += [
        f"axis {name} of {graph.name} at any size but {own[0]}"
        for name, own in sizes.items()
        if len(set(own)) == 1
    ]
    _name_the_rest(axes, sizes, seen)
    return axes


def _name_the_rest(axes: Axes, sizes: dict[str, Sizes], seen: Sequence[Shapes]) -> None:
    names = {own: name for name, own in sizes.items()}
    spare = (f"axis_{number}" for number in count(1))
    for own, places in varying_together(seen).items():
        label = names.get(own) or next(spare)
        for tensor, axis in places:
            axes[tensor].setdefault(axis, label)


def _check_relation(graph: Graph, name: str, relation: str, sizes: dict[str, Sizes]) -> None:
    def value(node: ast.AST, sample: int) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(other) if other in sizes:
                return sizes[other][sample]
            case ast.Name(other):
                raise _wrong(
                    graph,
                    f"use '{other}' in {relation}, and no axis has that label. {did_you_mean(other, sizes)}",
                )
            case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)](value(left, sample), value(right, sample))
        raise SyntaxError

    for sample, size in enumerate(sizes[name]):
        try:
            stated = value(ast.parse(relation, mode="eval").body, sample)
        except SyntaxError:
            raise _wrong(graph, f"have the label '{relation}'. Use a name, or names with + - * //.") from None
        if stated != size:
            raise _wrong(
                graph,
                f"say that {name} is {relation}, but in one sample it is {size}, not {stated}. Correct it.",
            )


def _wrong(graph: Graph, problem: str) -> BadInput:
    return BadInput(f"The axes of the graph '{graph.name}' {problem}")
