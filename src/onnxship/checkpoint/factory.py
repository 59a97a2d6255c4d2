"""Pinning the checkpoint and the data of the user's factory, which are in formats of their own."""

from pathlib import Path

from onnxship.checkpoint.origin import locate
from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import Look, Preview, describe_source
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.hashing import hash_file, hash_value, walk
from onnxship.core.manifest import MANIFEST
from onnxship.core.model_files import matching
from onnxship.settings import Settings
from onnxship.settings.records import UserFiles

LOGS = ("*.log", "*.out", "*.err", "log.*", "*[-_]log.*", "events.out.tfevents.*")
"""These may grow during a run, even by its own output, while the checkpoint stays the same."""


def pin(settings: Settings, look: Look) -> Checkpoint:
    progress.report("reading the checkpoint and the data")
    path, name, revision = Path(settings.source), settings.label, None
    if not settings.is_local:
        origin = locate(settings.source, settings.revision)
        look(Preview())
        path, name, revision = origin.fetch(origin.files), origin.name, origin.revision
    elif settings.revision:
        raise BadInput(f"--revision applies to Hub models, and {path} is a local path. Leave it out.")
    hashes = _hashes(path, "checkpoint")
    data_hashes = _hashes(settings.data, "data") if settings.data else {}
    content = _fingerprint(path, hashes)
    return Checkpoint(
        kind="factory",
        files=UserFiles.of(settings, path),
        source=describe_source(path, name, revision, content),
        task=settings.task or "other",
        weights=[],
        companions=[],
        evidence=None,
        fingerprints={
            "weights": content,
            "data": _fingerprint(settings.data, data_hashes) if settings.data else hash_value(None),
        },
        watched={
            file: digest
            for file, digest in (hashes | data_hashes).items()
            if file in (path, settings.data) or not matching([file.name], LOGS)
        },
        notes=[
            f"--{option} was not used: a factory loads the model and its samples by itself."
            for option in ("base", "processor", "columns")
            if getattr(settings, option)
        ],
    )


def _hashes(path: Path, role: str) -> dict[Path, str]:
    """Of a file, or of a folder's files without what is hidden there and without our own releases."""
    if not path.exists():
        raise BadInput(f"There is no file or folder {path}. Check the path of the {role}.")
    files = [path] if path.is_file() else walk(path, lambda folder: (folder / MANIFEST).exists())
    return {file: hash_file(file) for file in files}


def _fingerprint(path: Path, hashes: dict[Path, str]) -> str:
    if path in hashes:
        return hashes[path]
    return hash_value({file.relative_to(path).as_posix(): digest for file, digest in hashes.items()})
