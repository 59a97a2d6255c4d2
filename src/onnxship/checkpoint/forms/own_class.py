"""A checkpoint whose head exists only in its author's class: the refusal, and the factory that ships it."""

import shlex
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from onnxship.checkpoint.forms.keys import unwrap
from onnxship.checkpoint.forms.leftovers import listed
from onnxship.checkpoint.forms.tensors import is_trained, read_weights
from onnxship.core.errors import BadInput, tolerated
from onnxship.core.model_files import list_folder, read_json, saved_class, weight_files
from onnxship.settings.records import UserFiles

FACTORY = """\
To ship it with its own class, save this as factory.py:

    from my_model import {name}  # The file that defines the class.
    from onnxship import graph_of

    def build(checkpoint, data):
        model = {name}.from_pretrained(checkpoint)
        return graph_of(model, checkpoint, data, outputs=["logits"])  # Name what forward() returns.

Then run: onnxship run {source} --data {data} --factory factory.py:build"""


def own_class(config: Mapping[str, Any]) -> str:
    """The class that saved the checkpoint, if neither transformers nor the checkpoint has its code."""
    saved = saved_class(config)
    return "" if "auto_map" in config or hasattr(transformers, saved) else saved


def refuse_own_head(files: UserFiles) -> None:
    """It passes a checkpoint of a known class, and one that has no weights beside its body."""
    if (name := own_class(read_json(files.folder / "config.json"))) and (head := _head_weights(files)):
        raise BadInput(
            f"{files.source} was saved from {name}, a class whose code neither it nor transformers has. "
            f"Only that class knows how to run its head: {listed(head)}. {factory_lines(files)}"
        )


def factory_lines(files: UserFiles) -> str:
    name = own_class(read_json(files.folder / "config.json"))
    source, data = (shlex.quote(str(it)) for it in (files.source, files.data or "DATA"))
    return FACTORY.format(name=name if name.isidentifier() else "MyModel", source=source, data=data)


def _head_weights(files: UserFiles) -> list[str]:
    """Those outside the body, under whatever name the author keeps that. Empty if its type is unknown too."""
    body: list[str] = []
    with tolerated("Building the body"), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(files.folder, local_files_only=True)
        body += transformers.AutoModel.from_config(config).state_dict()
    if not body:
        return []
    stored = read_weights(files.folder, weight_files(list_folder(files.folder))).weights
    # By their first parts, since transformers has renamed some of the body's weights over the years.
    inside, parts = unwrap(stored, body).names, {name.partition(".")[0] for name in body}
    outside = (name for name in stored if inside.get(name, "").partition(".")[0] not in parts)
    return sorted(name for name in outside if is_trained(name, stored[name]))
