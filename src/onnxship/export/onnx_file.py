"""An ONNX file in the place of a checkpoint: nothing is traced, and the file gives the reference answers."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import onnx_ir as ir
from onnxscript.version_converter import convert_version
from torch import nn

from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import BadInput, blaming_input, tolerated
from onnxship.core.graph_editing import tidy
from onnxship.core.graph_files import save_graph, weight_bytes
from onnxship.core.machine import thread_count
from onnxship.core.model_files import ONNX_SOURCE
from onnxship.core.tensors import Model, Models, Tensors
from onnxship.export import whole_model
from onnxship.export.companions import cleaned
from onnxship.export.network import Exportable, Network
from onnxship.export.pretrained.batches import Batches
from onnxship.export.record import ExportSettings
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.pipeline import Pipeline
from onnxship.pipelines.selection import Selection
from onnxship.runtimes.onnx_runtime import Session


@dataclass(kw_only=True)
class StoredNetwork(Network):
    """`graph` has the task's names for its tensors, and `reference` answers under those names too."""

    graph: ir.Model
    reference: Model
    module: nn.Module = field(default_factory=nn.Identity)

    @property
    def parameters(self) -> int:
        return weight_bytes(self.graph) // 4

    def __call__(self, inputs: Tensors) -> Tensors:
        types = {str(value.name): value.dtype.numpy() for value in self.graph.graph.inputs if value.dtype}
        return self.reference({name: inputs[name].astype(dtype) for name, dtype in types.items()})

    def write(self, path: Path, opset: int) -> str:
        if (own := self.graph.opset_imports[""]) < opset:
            with tolerated("Raising the opset"):
                convert_version(self.graph, opset, fallback=True)
        if self.graph.opset_imports[""] != opset:
            raise BadInput(
                f"The file has opset {own}, and cannot be given {opset}. Pass --opset {max(own, 14)}."
            )
        save_graph(self.graph, path, sidecar=True)
        return "none: the source is an ONNX file"


def _load_network(task: HubTask, selection: Selection, folder: Path) -> Exportable:
    batches = Batches(task, selection)
    batches.drop_repeats()
    model, reference = _with_our_names(task, batches.traced())
    types = {str(value.name): value.dtype.numpy() for value in model.graph.inputs if value.dtype}
    network = StoredNetwork(
        name=task.settings.name,
        graph=model,
        reference=reference,
        outputs=[str(value.name) for value in model.graph.outputs],
        example=None,
        batches=lambda: (
            replace(batch, inputs={name: batch.inputs[name].astype(dtype) for name, dtype in types.items()})
            for batch in batches
        ),
        name_axes=partial(batches.name_axes, types),
        blame=_blaming,
        notes=batches.notes,
        evidence=batches.selection.evidence,
    )
    # The file's own metadata is written back with ours, since ONNX allows no key twice.
    facts = cleaned(model.metadata_props)
    model.metadata_props.clear()
    model.doc_string = cleaned({"text": model.doc_string}).get("text")
    return Exportable(Pipeline(measures={network.name: task.measure}), [network], facts=facts)


load = partial(whole_model.load, networks=_load_network)


def pytorch_models(checkpoint: Checkpoint, settings: ExportSettings) -> Models:
    def load_graph(name: str) -> Model:
        session = Session(checkpoint.folder / ONNX_SOURCE, thread_count(settings.threads))
        return lambda inputs: session(dict(zip(session.inputs, inputs.values(), strict=True)))

    return load_graph


def _with_our_names(task: HubTask, example: Tensors) -> tuple[ir.Model, Model]:
    """A lone input and the first output may have any name. Outputs that the task lacks are dropped."""
    path, source, head = task.files.folder / ONNX_SOURCE, task.files.source, task.head
    with _blaming("Loading it"):
        session = Session(path, thread_count(task.settings.threads))
    model = ir.load(path)
    graph = model.graph
    for weight in [value for value in graph.inputs if value.is_initializer()]:
        graph.inputs.remove(weight)
    inputs, outputs = ({str(value.name): value for value in side} for side in (graph.inputs, graph.outputs))
    if len(inputs) == 1 and graph.inputs[0].name not in example:
        graph.inputs[0].name = next(iter(example))
    if head.outputs[0] not in outputs and graph.outputs[0].name not in head.outputs:
        graph.outputs[0].name = head.outputs[0]
    for side, needed, given in (
        ("gives no output", head.outputs, [value.name for value in graph.outputs]),
        ("takes an input that the processor does not give:", [value.name for value in graph.inputs], example),
    ):
        if lacking := [name for name in needed if name not in given]:
            raise BadInput(
                f"{source} {side} {lacking[0]}, so it does not fit the task {task.name}. "
                "Check --task, and that the config and the tokenizer are the file's own."
            )
    for value in [it for it in graph.outputs if it.name not in (*head.outputs, *head.optional_outputs)]:
        graph.outputs.remove(value)
    tidy(model)
    theirs = {str(value.name): name for name, value in (inputs | outputs).items()}
    kept = [str(value.name) for value in graph.outputs]

    def reference(given: Tensors) -> Tensors:
        answer = session({theirs[name]: array for name, array in given.items()})
        return {name: answer[theirs[name]] for name in kept}

    return model, reference


def _blaming(where: str) -> AbstractContextManager[None]:
    return blaming_input(
        f"{where} makes the source file fail",
        "It must run in ONNX Runtime on batches of any size and length; "
        "if it takes only short texts, lower --max-length.",
    )
