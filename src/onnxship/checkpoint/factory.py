"""Pinning the checkpoint and the data of the user's factory, which are in formats of their own."""

from pathlib import Path

from onnxship.checkpoint.origin import locate
from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import describe_source
from onnxship.core import progress
from onnxship.core.errors import BadInput
from onnxship.core.hashing import fingerprint, hash_file, hash_value, walk
from onnxship.core.manifest import MANIFEST
from onnxship.settings import Settings
from onnxship.settings.records import UserFiles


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
        kind="factory",
        files=UserFiles.of(settings, path),
        source=describe_source(path, name, revision, content),
        task=settings.task or "other",
        weights=[],
        companions=[],
        evidence=None,
        fingerprints={
            "weights": content,
            "data": _content(settings.data, "data") if settings.data else hash_value(None),
        },
        notes=[
            f"--{option} was not used: a factory loads the model and its samples by itself."
            for option in ("base", "processor", "columns")
            if getattr(settings, option)
        ],
    )


def _content(path: Path, role: str) -> str:
    """The fingerprint of a file or a folder, without what is hidden there and without our own releases."""
    if not path.exists():
        raise BadInput(f"There is no file or folder {path}. Check the path of the {role}.")
    if path.is_file():
        return hash_file(path)
    files = walk(path, lambda folder: (folder / MANIFEST).exists())
    return fingerprint(path, (file.relative_to(path).as_posix() for file in files))
