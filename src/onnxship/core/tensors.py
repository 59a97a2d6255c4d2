"""Arrays, the things that answer them, and the names of tensors. Those that a release needs lie below."""

from collections.abc import Callable

from onnxship.predict.tensors import (
    EMBEDDINGS,
    IMAGE_FEATURES,
    LOGITS_TO_KEEP,
    MASK,
    PAST,
    PRESENT,
    Array,
    Graph,
    Tensors,
    is_cache,
    is_encoder_cache,
    present_of,
)

__all__ = ["EMBEDDINGS", "IMAGE_FEATURES", "LOGITS_TO_KEEP", "MASK", "PAST", "PRESENT", "Array", "Tensors"]
__all__ += ["Model", "Models", "graph_inputs", "is_cache", "is_encoder_cache", "present_of"]

Model = Graph
Models = Callable[[str], Model]
"""Opens a graph by its name."""


def graph_inputs(tensors: Tensors) -> Tensors:
    """A case also holds tensors for the pipeline and for other graphs. Those have a slash in their names."""
    return {name: tensor for name, tensor in tensors.items() if "/" not in name}
