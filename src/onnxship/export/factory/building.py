"""Calling the user's factory, and refusing graphs that are not described soundly."""

import json
import random
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.variants import VARIANTS
from onnxship.export.factory.graph import Graph, Metric
from onnxship.gate.budget import COMMON
from onnxship.gate.measures.outputs import Outputs, OwnMetric
from onnxship.pipelines.user_code import UserFunction, users_fault
from onnxship.settings.records import UserFiles
from onnxship.settings.values import FILE_STEM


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
        if not isinstance(metric, Metric) or metric.against not in ("fp32", "labels"):
            return 'needs each metric as onnxship.Metric(name, score, against="fp32" or "labels").'
        if metric.name in taken:
            return f"has a metric called '{metric.name}', as another figure is. Give it another name."
        if metric.against == "labels" and graph.labels is None:
            return f"has no labels for its metric '{metric.name}'. Give labels, one for each sample."
        taken.add(metric.name)
    return None


def _are_names(names: Sequence[str]) -> bool:
    listed = isinstance(names, list | tuple) and all(isinstance(name, str) and name for name in names)
    return listed and 0 < len(names) == len(set(names))


def _files(name: str) -> set[str]:
    return {variant.file(name).lower() for variant in VARIANTS.values()}
