"""Record PyTorch's answers, and trace the fp32 graphs."""

import shutil
from importlib import import_module
from pathlib import Path
from types import ModuleType

from onnxship.checkpoint.record import Checkpoint
from onnxship.core import progress
from onnxship.core.machine import thread_count
from onnxship.core.manifest import Evidence
from onnxship.core.store import run_step
from onnxship.core.variants import PRUNED
from onnxship.export.audit import check_room
from onnxship.export.record import Export, ExportedGraph, ExportSettings
from onnxship.settings import Settings

SUBJECTS = {"pretrained": "whole_model", "part": "part", "onnx": "onnx_file", "factory": "factory.networks"}


def export(checkpoint: Checkpoint, settings: Settings) -> Export:
    with checkpoint.blaming_changes():
        exported = run_step(Export, _export, checkpoint, ExportSettings.of(settings), force=settings.force)
    # A stored export may have been made of the same content in another place.
    return exported.model_copy(update={"user_files": checkpoint.files})


def _export(folder: Path, checkpoint: Checkpoint, settings: ExportSettings) -> Export:
    if checkpoint.kind == "pretrained":
        check_room(checkpoint)
    progress.report("loading the model")
    import torch

    from onnxship.export.reference import reference_answers
    from onnxship.export.saliency import write_saliency
    from onnxship.export.tracing import trace

    torch.set_num_threads(thread_count(settings.threads))
    (companions := Export.companions_in(folder)).mkdir()
    model = subject_of(checkpoint).load(checkpoint, settings, folder)
    settings.target.add_companions(companions)
    for path in checkpoint.files.include:
        shutil.copyfile(path, companions / path.name)
    reference = reference_answers(model, checkpoint, settings, folder)
    pruned = [it for it in model.networks if (PRUNED in it.variants if it.variants else settings.prunes)]
    for network in pruned if model.pipeline.single_call else ():
        output, cases = model.pipeline.measures[network.name].output, Export.cases_in(folder, network.name)
        write_saliency(network, output, cases, Export.saliency_in(folder, network.name))
    unlike = ["the pruned file on inputs that are unlike the data's"] if pruned else []
    graphs = [trace(model, name, axes, checkpoint, settings, folder) for name, axes in reference.axes.items()]
    checkpoint.check_unchanged()
    return Export(
        graphs=graphs,
        pipeline=model.pipeline,
        task=checkpoint.task,
        evidence=_evidence(checkpoint, graphs, folder),
        max_length=model.max_length,
        tested_length=model.tested_length,
        usage=model.usage,
        facts=model.facts | ({"max_length": str(model.max_length)} if model.max_length else {}),
        user_files=checkpoint.files,
        notes=[*reference.notes, *_other_rows(graphs)],
        untested=[*reference.untested, *_without_vectors(graphs, folder), *unlike, settings.target.untested],
    )


def _without_vectors(graphs: list[ExportedGraph], folder: Path) -> list[str]:
    return [
        f"{graph.name} on test vectors: no public input fits it, and --share-rows adds yours"
        for graph in graphs
        if not Export.cases_in(folder, graph.name).paths("vector")
    ]


def _other_rows(graphs: list[ExportedGraph]) -> list[str]:
    """For a graph with other rows than the first, as a text tower has where many pictures share a text."""
    counts = {graph.name: graph.evidence.held_out for graph in graphs if graph.evidence}
    return [
        f"The graph {name} was checked on {count} distinct inputs of its own."
        for name, count in counts.items()
        if count != counts[graphs[0].name]
    ]


def _evidence(checkpoint: Checkpoint, graphs: list[ExportedGraph], folder: Path) -> Evidence:
    """That of the first graph or, for a factory, of the graph with the fewest samples."""
    if pinned := checkpoint.evidence:
        return (graphs[0].evidence or pinned).model_copy(update={"reference": pinned.reference})
    every = (Export.cases_in(folder, graph.name) for graph in graphs)
    held_out, tuning = min((len(cases.paths("held-out")), len(cases.paths("tuning"))) for cases in every)
    return Evidence(
        builtin=False,
        fingerprint=checkpoint.fingerprints["data"],
        rows=tuning + held_out,
        tuning=tuning,
        held_out=held_out,
    )


def subject_of(checkpoint: Checkpoint) -> ModuleType:
    """The module for this kind of checkpoint. Importing it imports torch. It has two functions.

    `load` gives the networks, and writes the files that ship with them into the export's folder.
    `pytorch_models` is for the benchmark: it reads no weights until a graph is asked for, which is timed.
    """
    return import_module(f"onnxship.export.{SUBJECTS[checkpoint.kind]}")
