"""Record PyTorch's answers, and trace the fp32 graphs."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import fingerprint
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.machine import thread_count
from onnxship.core.manifest import Evidence
from onnxship.core.store import cached
from onnxship.export.record import Export, ExportedGraph
from onnxship.export.subjects import subject_of
from onnxship.gate.budget import check_budget
from onnxship.gate.measures import AnyMeasure
from onnxship.runtimes.companions import add_for_target
from onnxship.runtimes.target import target_of
from onnxship.settings import Settings

if TYPE_CHECKING:
    from onnxship.export.network import Network

OPTIONS = ("name", "opset", "max_length", "max_samples", "batch", "part", "share_rows", "target")


def export(checkpoint: Checkpoint, settings: Settings) -> Export:
    content = {part: digest for part, digest in checkpoint.fingerprints.items() if part != "settings"}
    inputs = [content, checkpoint.task, checkpoint.evidence, settings.pick(*OPTIONS)]
    exported = cached(
        Export, inputs, lambda folder: _export(checkpoint, settings, folder), force=settings.force
    )
    _check_budget([graph.measure for graph in exported.graphs], settings)
    # The same content may come under another name, so these are no part of the entry.
    source = checkpoint.source
    origin = {
        "task": checkpoint.task,
        "source": source.name,
        "revision": source.revision or source.fingerprint,
    }
    facts = origin | exported.metadata | settings.metadata
    return exported.model_copy(update={"metadata": facts, "checkpoint": checkpoint.folder})


def _export(checkpoint: Checkpoint, settings: Settings, folder: Path) -> Export:
    progress.report("loading the model")
    import torch

    torch.set_num_threads(thread_count(settings.threads))
    (companions := Export.companions_in(folder)).mkdir()
    blueprint = subject_of(settings).blueprint(checkpoint, settings, folder)
    networks = list(blueprint.networks)
    _check_budget([network.measure for network in networks], settings)
    add_for_target(companions, settings.target)
    for path in settings.include:
        shutil.copyfile(path, companions / path.name)
    graphs = [_trace(network, folder, settings) for network in networks]

    files = [*checkpoint.companions, *checkpoint.weights]
    if files and fingerprint(checkpoint.folder, files) != checkpoint.source.fingerprint:
        raise BadInput("The checkpoint changed during the export. Run again once it is written.")
    return Export(
        graphs=graphs,
        evidence=checkpoint.evidence or _counted_evidence(checkpoint, graphs, folder),
        max_length=blueprint.max_length,
        usage=blueprint.usage,
        metadata=blueprint.facts
        | ({"max_length": str(blueprint.max_length)} if blueprint.max_length else {}),
        notes=[*(note for network in networks for note in network.notes), *blueprint.notes()],
        untested=[*blueprint.untested(), *_without_vectors(graphs, folder), target_of(settings).untested],
    )


def _trace(network: Network, folder: Path, settings: Settings) -> ExportedGraph:
    from onnxship.export.conversion import convert
    from onnxship.export.reference import record_answers

    cases, path = Export.cases_in(folder, network.name), Export.graph_in(folder, network.name)
    seen = record_answers(network, cases)
    axes = network.name_axes(seen)
    varying = [
        (name, label)
        for name in seen[0].keys() - set(network.outputs)
        for label in axes.get(name, {}).values()
    ]
    if varying and target_of(settings).static:
        raise BadInput(
            "--target {} takes fixed shapes, and the input {} has the axis '{}'. Give every sample the same "
            "shape and no axes, or choose another target.".format(settings.target, *min(varying))
        )
    return ExportedGraph(
        name=network.name,
        exporter=convert(
            network, axes, cases, path, opset=settings.opset, threads=thread_count(settings.threads)
        ),
        parameters=network.parameters,
        measure=network.measure,
        variants=network.variants,
        after=network.after,
        decoding=network.decoding,
        report=network.report,
    )


def _without_vectors(graphs: list[ExportedGraph], folder: Path) -> list[str]:
    return [
        f"{graph.name} on test vectors: no public input fits it, and --share-rows adds yours"
        for graph in graphs
        if not Export.cases_in(folder, graph.name).paths("vector")
    ]


def _check_budget(measures: list[AnyMeasure], settings: Settings) -> None:
    check_budget(
        settings.budget, {name: limit for measure in measures for name, limit in measure.limits.items()}
    )


def _counted_evidence(checkpoint: Checkpoint, graphs: list[ExportedGraph], folder: Path) -> Evidence:
    """The graph with the fewest samples speaks for all."""
    every = (Export.cases_in(folder, graph.name) for graph in graphs)
    held_out, tuning = min((len(cases.paths("held-out")), len(cases.paths("tuning"))) for cases in every)
    return Evidence(
        builtin=False,
        fingerprint=checkpoint.fingerprints["data"],
        rows=tuning + held_out,
        tuning=tuning,
        held_out=held_out,
    )
