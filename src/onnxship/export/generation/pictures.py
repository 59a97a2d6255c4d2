"""A vision-language model as three modules: a vision encoder, the token embeddings, and the decoder."""

from contextlib import ExitStack, suppress
from functools import partial
from inspect import signature
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor, nn

from onnxship.core.tensors import EMBEDDINGS, IMAGE_FEATURES, MASK, Array, Model, Tensors
from onnxship.export.generation.loaded import GeneratingModel, Start
from onnxship.export.generation.modules import NativeStream
from onnxship.export.network import answer, as_torch
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.generation.decoding import Feed, with_embeddings
from onnxship.pipelines.selection import Selection


class _Projected(Exception):
    pass


class VisionEncoder(nn.Module):
    """It stops at the projector. After that transformers splits the features by picture, in a Python loop."""

    output, input_axes, output_axes = IMAGE_FEATURES, ("num_images", "height", "width"), ("num_tokens",)

    def __init__(self, model: Any, example: Tensors) -> None:
        super().__init__()
        self.module = model.base_model
        outputs: dict[str, Any] = {}
        with ExitStack() as hooks, torch.no_grad():
            for name, child in self.module.named_children():
                hooks.enter_context(
                    child.register_forward_hook(lambda *call, name=name: outputs.update({name: call[2]}))
                )
            features = flat_features(self.module.get_image_features(**as_torch(example)))
        self._projectors = [
            name
            for name, given in outputs.items()
            if isinstance(given, Tensor) and given.ravel().equal(features.ravel())
        ]
        self.own_parameters = sum(
            it.numel() for name in outputs for it in getattr(self.module, name).parameters()
        )
        self.idle_parameters = sum(it.numel() for it in self.parameters()) - self.own_parameters

    def forward(self, **source: Tensor) -> dict[str, Tensor]:
        found = []

        def stop(projector: nn.Module, *inputs: Tensor) -> NoReturn:
            found.append(projector(*inputs).flatten(end_dim=-2))
            raise _Projected

        # Not a hook: torch.export loses its place if an exception passes through a module's call.
        stops = {name: partial(stop, getattr(self.module, name)) for name in self._projectors}
        with mock.patch.dict(vars(self.module), stops), suppress(_Projected):
            found.append(flat_features(self.module.get_image_features(**source)))
        return {IMAGE_FEATURES: found[0]}


def flat_features(output: Any) -> Tensor:
    """A row for each token that stands for a part of a picture."""
    return torch.cat([features.flatten(end_dim=-2) for features in output.pooler_output])


class TokenEmbeddings(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.module = model.get_input_embeddings()

    def forward(self, input_ids: Tensor) -> dict[str, Tensor]:
        return {EMBEDDINGS: self.module(input_ids)}


class SeeingModel(GeneratingModel):
    def __init__(self, task: HubTask, selection: Selection | None = None) -> None:
        super().__init__(task, selection)
        self.source = self._pictures_in(self.source)
        self.encoder, self.embedder = VisionEncoder(self.model, self.source), TokenEmbeddings(self.model)
        own = "" if task.settings.name == "model" else f"_{task.settings.name}"
        self.decoding = self.decoding.model_copy(
            update={
                "encoder": f"vision_encoder{own}",
                "embedder": f"embed_tokens{own}",
                "decoder": f"decoder_{task.settings.name}_merged",
                "image_token": self.model.config.image_token_id,
            }
        )

    @torch.no_grad()
    def start(self, tensors: Tensors) -> Start:
        """The original model gets all that the processor gave, and looks at the pictures only once."""
        source = self._pictures_in(tensors)
        seen = self.model.base_model.get_image_features(**as_torch(source), return_dict=True)
        beside = {name: array for name, array in tensors.items() if name not in ("input_ids", MASK)}

        def new_stream() -> Feed:
            stream = NativeStream(self.model, beside)

            def feed(tokens: Array, mask: Array, keep: int) -> Array:
                with mock.patch.object(self.model.base_model, "get_image_features", return_value=seen):
                    return stream(tokens, mask, keep)

            return feed

        context = {IMAGE_FEATURES: flat_features(seen).numpy()}
        return Start(source, context, tensors["input_ids"], tensors[MASK], new_stream)

    def embed(self, inputs: Tensors) -> Tensors:
        return answer(self.embedder, {"input_ids": inputs["input_ids"]}, [EMBEDDINGS])

    def with_own_cache(self, name: str) -> Model:
        return self.embed if name == self.decoding.embedder else super().with_own_cache(name)

    def decoder_inputs(self, inputs: Tensors) -> Tensors:
        embedded = with_embeddings(inputs, self.embed, self.decoding)
        own = super().decoder_inputs(inputs)
        del own["input_ids"]
        return {EMBEDDINGS: embedded[EMBEDDINGS]} | own

    def _pictures_in(self, tensors: Tensors) -> Tensors:
        taken = signature(self.model.get_image_features).parameters
        return {name: array for name, array in tensors.items() if name in taken}
