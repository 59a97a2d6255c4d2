"""Loading a transformers model, and refusing one that lacks weights or has trained ones to spare.

Parity cannot see either fault: the graph would faithfully repeat a random head, or a model less a layer.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from safetensors import safe_open
from torch import Tensor, nn

from onnxship.checkpoint.forms.keys import unwrap
from onnxship.checkpoint.forms.leftovers import listed, lost_weights, no_place
from onnxship.checkpoint.forms.own_class import factory_lines, refuse_own_head
from onnxship.core.errors import BadInput, blaming_input
from onnxship.core.model_files import saved_class
from onnxship.core.tensors import Tensors
from onnxship.export.network import answer
from onnxship.pipelines.audio_features import AudioFeatures
from onnxship.pipelines.base.generative import Generative
from onnxship.pipelines.base.hub_task import HubTask

Weights = Mapping[str, Tensor]


def load_model(task: HubTask) -> tuple[Any, Weights]:
    """The model in fp32, and those of its tensors that the checkpoint did not fill."""
    problem = f"transformers cannot load {task.files.source} for {task.name}"
    fix = "Check --task, and that from_pretrained() loads this checkpoint."
    with blaming_input(problem, fix), mock.patch("transformers.modeling_utils.safe_open", _open_weights):
        model, report = model_class(task).from_pretrained(
            task.files.folder,
            dtype=torch.float32,
            local_files_only=True,
            trust_remote_code=task.settings.trust_remote_code,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    model.config.use_cache = False
    model.config.return_dict = True
    unfilled = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
    leftover = report["unexpected_keys"]
    if len(unfilled.intersection(unwrap(leftover, unfilled).names.values())) > len(model.state_dict()) / 2:
        raise BadInput(
            f"The weights of {task.files.source} have names such as {min(leftover)}, as a "
            "wrapper leaves them. To have them renamed, give the same model as --base too."
        )
    task.inspect(model)
    _refuse_leftovers(task, model, leftover)
    return model.eval(), {name: tensor for name, tensor in model.state_dict().items() if name in unfilled}


def _refuse_leftovers(task: HubTask, model: Any, names: Collection[str]) -> None:
    files, asked = task.files, task.head.auto_model if task.settings.task else None
    # The name of an author's class may end as a bare encoder's does, and its head look like a spare pooler.
    if names and isinstance(task.head, AudioFeatures) and not asked:
        refuse_own_head(files)
    if lost := lost_weights(files.folder, model, names, asked=asked, trust=task.settings.trust_remote_code):
        refusal = no_place(files.source, lost, type(model).__name__)
        raise refusal if isinstance(task.head, Generative) else BadInput(f"{refusal} {factory_lines(files)}")


def _open_weights(file: str, **options: Any) -> Any:
    """A 16-bit file is read. If it were mapped, its pages would stay in memory beside their fp32 copies."""
    mapped = safe_open(file, **options)
    tensors = list(map(mapped.get_slice, mapped.keys()))
    readable = all(all(tensor.get_shape()) for tensor in tensors)  # safetensors cannot read an empty one.
    has_halves = any(tensor.get_dtype().endswith("F16") for tensor in tensors)
    return safe_open(file, **options | {"backend": "pread"}) if readable and has_halves else mapped


def trusted_outputs(module: nn.Module, example: Tensors, task: HubTask, unfilled: Weights) -> list[str]:
    """The outputs to export. Unfilled weights that reach none of them are harmless."""
    needed = task.head.outputs
    broken = {
        name: tensor
        for name, tensor in module.state_dict().items()
        if tensor.is_floating_point() and not tensor.sum().isfinite() and not tensor.isfinite().all()
    }
    with _filled(broken.values(), 0.0):
        if guilty := _reaching(module, example, broken, needed):
            raise BadInput(
                f"{task.files.source} holds NaN or infinite values in {listed(guilty)}. "
                "Training probably diverged: use an earlier checkpoint."
            )
        if guilty := _reaching(module, example, unfilled, needed):
            refuse_own_head(task.files)
            raise BadInput(
                f"{task.files.source} has no fitting weights for {listed(guilty)}, so its {task.name} "
                "answers would be random. Use a checkpoint that was trained for this task, or pass the right "
                "--task."
            )
    with _filled([*broken.values(), *unfilled.values()], float("nan")):
        given = answer(module, example, (*needed, *task.head.optional_outputs))
    if absent := [name for name in needed if name not in given]:
        raise BadInput(f"The model gives no {absent[0]}, which {task.name} needs. Pass the right --task.")
    return [name for name, output in given.items() if name in needed or not np.isnan(output).any()]


def model_class(task: HubTask) -> Any:
    """The class that saved the checkpoint if it serves the task, since an auto class may pick a sibling."""
    saved = saved_class(task.head.config)
    if task.head.fits(saved) and "auto_map" not in task.head.config and hasattr(transformers, saved):
        return getattr(transformers, saved)
    return getattr(transformers, task.head.auto_model)


def _reaching(module: nn.Module, example: Tensors, suspects: Weights, outputs: Collection[str]) -> list[str]:
    """The suspects that the outputs depend on. They are filled with NaN, which spreads to all that does."""

    def spreads(*tensors: Tensor) -> bool:
        with _filled(tensors, float("nan")):
            return any(np.isnan(output).any() for output in answer(module, example, outputs).values())

    if not (suspects and spreads(*suspects.values())):
        return []
    return [name for name, tensor in suspects.items() if spreads(tensor)]


@contextmanager
def _filled(tensors: Collection[Tensor], value: float) -> Iterator[None]:
    originals = [(tensor, tensor.clone()) for tensor in tensors if tensor.is_floating_point()]
    for tensor, _ in originals:
        tensor.fill_(value)
    try:
        yield
    finally:
        for tensor, original in originals:
            tensor.copy_(original)
