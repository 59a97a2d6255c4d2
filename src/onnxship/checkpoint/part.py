"""Pinning one part of a transformers model: its input embedding layer."""

from dataclasses import replace

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import Look, Preview, SavedModel
from onnxship.checkpoint.weights import check_whole
from onnxship.core.errors import BadInput
from onnxship.core.hashing import fingerprint, hash_value
from onnxship.core.manifest import Evidence
from onnxship.core.model_files import read_json
from onnxship.core.store import Entry, cached
from onnxship.gate.budget import check_budget
from onnxship.gate.measures.embeddings import TableRows
from onnxship.settings import Settings
from onnxship.settings.records import UserFiles


class Table(Entry):
    """What only torch can tell, kept so that an unchanged model does not import it."""

    rows: int
    shards: list[str]


def pin(settings: Settings, look: Look) -> Checkpoint:
    """Of a sharded checkpoint, only the shards that hold the part are fetched and fingerprinted."""
    if settings.data:
        raise BadInput(
            "A table is verified on every one of its rows, so --part takes no --data. Leave it out."
        )
    check_budget(settings.budget, TableRows().limits)
    saved = SavedModel.open(settings)
    look(Preview(saved))
    indexes = [name for name in saved.weights if name.endswith(".index.json")]
    saved.origin.fetch(indexes)
    inputs = [fingerprint(saved.folder, [*saved.companions, *indexes]), saved.weights]
    table = cached(
        Table, inputs, lambda _: _find_table(saved, indexes, settings), force=settings.force, quiet=True
    )
    saved.origin.fetch(table.shards)
    check_whole(saved.folder, table.shards)
    rows = table.rows
    evidence = Evidence(
        builtin=False, exhaustive=True, fingerprint=hash_value(rows), rows=rows, tuning=0, held_out=rows
    )
    return replace(saved, weights=table.shards).checkpoint(settings, "feature-extraction", evidence)


def _find_table(saved: SavedModel, indexes: list[str], settings: Settings) -> Table:
    from onnxship.checkpoint.embedding_layer import EmbeddingLayer, find_weight

    table = EmbeddingLayer(UserFiles.of(settings, saved.folder), settings.trust_remote_code)
    shards = saved.weights
    if indexes:
        places = read_json(saved.folder / indexes[0]).get("weight_map", {})
        table.refuse_leftovers(places)
        shards = sorted(
            {places[find_weight(names, places, settings.source)] for names in table.aliases.values()}
        )
        if absent := set(shards) - set(saved.weights):
            raise BadInput(f"{settings.source} lacks {absent.pop()}, which holds its table. Copy that shard.")
    return Table(rows=table.layer.num_embeddings, shards=shards)
