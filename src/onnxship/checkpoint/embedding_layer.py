"""A model's input embedding layer, built without any other weight being read."""

from collections.abc import Collection
from typing import Any

import torch
import transformers
from torch import nn

from onnxship.checkpoint.forms.leftovers import no_place
from onnxship.checkpoint.forms.tensors import read_weights
from onnxship.core.errors import BadInput, blaming_input
from onnxship.settings.records import UserFiles


class EmbeddingLayer:
    """The model's own layer, so that it scales as it does in the model. It starts without weights."""

    def __init__(self, files: UserFiles, trust_remote_code: bool) -> None:
        self._source, self._folder = files.source, files.folder
        model = _hollow_model(files, trust_remote_code)
        self.layer = model.get_input_embeddings()
        if not isinstance(self.layer, nn.Embedding):
            raise BadInput(f"{files.source} does not look its inputs up in a table. Leave out --part.")
        names, prefix = list(model.named_parameters(remove_duplicate=False)), f"{model.base_model_prefix}."
        self.aliases = {
            own: [
                alias
                for name, other in names
                if other is parameter
                for alias in (name, name.removeprefix(prefix), prefix + name)
            ]
            for own, parameter in self.layer.named_parameters()
        }
        """The names under which a checkpoint may hold each weight. A tied table has several."""

    def refuse_leftovers(self, stored: Collection[str]) -> None:
        """A layer of the user's own, in the table's place, may have saved more than the stock one holds."""
        place = find_weight(self.aliases["weight"], stored, self._source).removesuffix("weight")
        own = {*self.aliases, *dict(self.layer.named_buffers())}
        if unused := [
            name for name in stored if name.startswith(place) and name.removeprefix(place) not in own
        ]:
            raise no_place(self._source, sorted(unused), type(self.layer).__name__)

    def filled(self, shards: list[str]) -> nn.Embedding:
        stored = read_weights(self._folder, shards).weights
        self.refuse_leftovers(stored)
        weights = {}
        for own, hollow in self.layer.named_parameters():
            name = find_weight(self.aliases[own], stored, self._source)
            weights[own] = stored[name].float()
            if weights[own].shape != hollow.shape:
                raise BadInput(
                    f"{name} in {self._source} has the shape {list(weights[own].shape)}, and its config says "
                    f"{list(hollow.shape)}. Use the config that was saved with these weights."
                )
            if not weights[own].sum().isfinite() and not weights[own].isfinite().all():
                raise BadInput(
                    f"{self._source} holds NaN or infinite values in {name}. Use an earlier checkpoint."
                )
        self.layer.load_state_dict(weights, assign=True, strict=False)
        return self.layer


def find_weight(aliases: list[str], stored: Collection[str], source: str) -> str:
    """The stored name of a weight. transformers renames the outer modules of some models as it loads."""
    ending = "." + ".".join(aliases[0].split(".")[-2:])
    alike = [name for name in stored if name.endswith(ending)]
    found = [alias for alias in aliases if alias in stored] or (alike if len(alike) == 1 else [])
    if not found:
        raise BadInput(
            f"{source} has no weight {aliases[0]}, so its table would be random. Use a whole checkpoint."
        )
    return found[0]


def _hollow_model(files: UserFiles, trust_remote_code: bool) -> Any:
    """Parameters go to the meta device. Buffers stay real, since one of them may be the layer's scale."""

    def hollow(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), requires_grad=False)

    trust = {"trust_remote_code": trust_remote_code}
    fix = "Check that from_pretrained() loads this checkpoint."
    with blaming_input(f"transformers cannot build the model of {files.source}", fix):
        config = transformers.AutoConfig.from_pretrained(files.folder, local_files_only=True, **trust)
        saved = getattr(transformers, (config.architectures or [""])[0], None)
        with nn.modules.module.register_module_parameter_registration_hook(hollow):
            if saved and not getattr(config, "auto_map", None):
                return saved(config)
            return transformers.AutoModel.from_config(config, dtype=torch.float32, **trust)
