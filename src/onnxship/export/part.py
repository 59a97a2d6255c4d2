"""One part of a model: its input embedding layer, which is verified on every row."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from torch import nn

from onnxship.checkpoint.embedding_layer import EmbeddingLayer
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.tensors import Array, Models, Tensors
from onnxship.export.companions import clean_files, copy_companions
from onnxship.export.network import Batch, Exportable, Network, token_embeddings
from onnxship.export.record import Export, ExportSettings
from onnxship.gate.cases import Group
from onnxship.gate.measures.embeddings import TableRows
from onnxship.pipelines.pipeline import Pipeline
from onnxship.pipelines.readers.text import STATIC_BY_DEFAULT

IDS_A_BATCH = 2048


def load(checkpoint: Checkpoint, settings: ExportSettings, folder: Path) -> Exportable:
    layer = EmbeddingLayer(checkpoint.files, settings.trust_remote_code).filled(checkpoint.weights)
    companions = Export.companions_in(folder)
    copy_companions(checkpoint, companions, trust_remote_code=settings.trust_remote_code)
    clean_files(companions)
    rows, width = layer.weight.shape
    return Exportable(
        pipeline=Pipeline(measures={settings.name: TableRows()}),
        networks=[_network(layer, settings)],
        facts={"part": "embeddings", "vocab_size": str(rows), "hidden_size": str(width)},
    )


def pytorch_models(checkpoint: Checkpoint, settings: ExportSettings) -> Models:
    table = EmbeddingLayer(checkpoint.files, settings.trust_remote_code)
    return lambda graph: _network(table.filled(checkpoint.weights), settings)


def _network(layer: nn.Embedding, settings: ExportSettings) -> Network:
    rows = layer.num_embeddings
    length = (settings.max_length or STATIC_BY_DEFAULT) if settings.fixed_shapes else None
    batch, tokens = settings.batch_shape or (1, None)
    shapes: dict[Group, tuple[int, int]] = {
        "shortest": (1, 1),
        "typical": (batch, tokens or 128),
        "longest": (1, 4096),
        "ragged": (3, 7),
        "vector": (1, 4),
    }

    def ids(batch: int, tokens: int) -> Tensors:
        shape = (1, length) if length else (batch, tokens)
        return {"input_ids": np.random.default_rng(0).integers(rows, size=shape)}

    def batches() -> Iterator[Batch]:
        for group, shape in shapes.items():
            yield Batch(group, ids(*shape), "A batch of ids")
        for start in range(0, rows, length or IDS_A_BATCH):
            chunk = np.arange(start, start + (length or min(IDS_A_BATCH, rows - start)))[None]
            yield Batch("held-out", {"input_ids": chunk % rows}, f"Row {start}", real=_only(chunk < rows))

    axes = {} if length else {0: "batch_size", 1: "sequence_length"}
    return Network(
        name=settings.name,
        module=token_embeddings(layer, "embeddings"),
        outputs=["embeddings"],
        example=ids(2, 9),
        batches=batches,
        name_axes=lambda seen: {"input_ids": axes, "embeddings": axes},
    )


def _only(positions: Array) -> Callable[[Array], Array]:
    return lambda output: positions
