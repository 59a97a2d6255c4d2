"""The graphs that the user's factory builds, from a checkpoint and data in formats of their own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from onnxship.checkpoint.card import declared_license
from onnxship.checkpoint.origin import locate
from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import fingerprint
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_file, hash_value, walk
from onnxship.core.manifest import MANIFEST, Source
from onnxship.export.blueprint import Blueprint
from onnxship.export.record import Export
from onnxship.gate.cases import Tensors
from onnxship.settings import Settings


def pin(settings: Settings) -> Checkpoint:
    progress.report("reading the checkpoint and the data")
    path, name, revision = Path(settings.source), settings.label, None
    if not settings.is_local:
        origin = locate(settings.source, settings.revision)
        path, name, revision = origin.fetch(origin.files), origin.name, origin.revision
    elif settings.revision:
        raise BadInput(f"--revision applies to Hub models, and {path} is a local path. Leave it out.")
    content = _content(path, "checkpoint")
    return Checkpoint(
        folder=path,
        source=Source(name=name, revision=revision, license=declared_license(path), fingerprint=content),
        task=settings.task or "other",
        weights=[],
        companions=[],
        evidence=None,
        fingerprints={
            "weights": content,
            "data": _content(settings.data, "data") if settings.data else hash_value(None),
        },
    )


def blueprint(checkpoint: Checkpoint, settings: Settings, folder: Path) -> Blueprint:
    from onnxship.export.factory.building import build_graphs
    from onnxship.export.factory.networks import Networks

    networks = Networks(build_graphs(checkpoint.folder, settings), partial(Export.cases_in, folder), settings)
    return Blueprint(networks=networks, untested=lambda: networks.untested)


def loader(
    checkpoint: Checkpoint, settings: Settings, graph: str
) -> Callable[[], Callable[[Tensors], object]]:
    from onnxship.export.factory.building import build_graphs
    from onnxship.export.factory.calls import Named
    from onnxship.export.network import answer

    def load() -> Callable[[Tensors], object]:
        module = Named(build_graphs(checkpoint.folder, settings)[graph])
        return partial(answer, module, outputs=module.outputs)

    return load


def _content(path: Path, role: str) -> str:
    """The fingerprint of a file or a folder, without what is hidden there and without our own releases."""
    if not path.exists():
        raise BadInput(f"There is no file or folder {path}. Check the path of the {role}.")
    if path.is_file():
        return hash_file(path)
    files = walk(path, lambda folder: (folder / MANIFEST).exists())
    return fingerprint(path, (file.relative_to(path).as_posix() for file in files))
