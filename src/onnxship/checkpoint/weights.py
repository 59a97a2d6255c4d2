"""What can be learnt about weight files without torch."""

import json
import re
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from onnxship.core.errors import BadInput, first_line
from onnxship.core.model_files import read_json

# With all of its exponent bits set, a float is infinite or NaN. This also covers bf16, which numpy lacks.
EXPONENT_BITS = {"F32": ("<u4", 0x7F800000), "F16": ("<u2", 0x7C00), "BF16": ("<u2", 0x7F80)}
CHUNK_BYTES = 16 << 20
SHARD = re.compile(r"-\d+-of-\d+\.")


@dataclass(frozen=True)
class StoredTensor:
    name: str
    dtype: str
    shape: list[int]
    path: Path
    start: int
    size: int

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.start)
            for done in range(0, self.size, CHUNK_BYTES):
                yield file.read(min(CHUNK_BYTES, self.size - done))

    def is_finite(self) -> bool:
        if self.dtype not in EXPONENT_BITS:
            return True
        integers, bits = EXPONENT_BITS[self.dtype]
        return not any(((np.frombuffer(chunk, integers) & bits) == bits).any() for chunk in self.chunks())


def check_whole(folder: Path, names: Collection[str]) -> None:
    """Refuse weight files that are cut off or missing."""
    # transformers writes the index last.
    shards = [name for name in names if SHARD.search(name)]
    if shards and len(shards) == len(names) and not any(folder.glob("*.index.json")):
        raise BadInput(
            f"{folder} has shards such as {shards[0]}, and no index of them. "
            "Wait until the checkpoint is fully written, or copy it again."
        )
    for path in (folder / name for name in names):
        if path.name.endswith(".index.json"):
            absent = sorted(set(read_json(path).get("weight_map", {}).values()) - set(names))
            if absent:
                raise BadInput(
                    f"{path} lists {', '.join(absent)}, which is missing. "
                    "Wait until all shards are written, or copy them again."
                )
        elif problem := _damage(path):
            raise BadInput(
                f"{path} is cut off or damaged ({problem}). Wait until it is fully written, or copy it again."
            )


def intact_tensors(folder: Path, names: Collection[str]) -> list[StoredTensor]:
    """For a first look. Whether a damaged shard matters is decided later: a part may not need it."""
    return stored_tensors(folder, [name for name in names if not _damage(folder / name)])


def stored_tensors(folder: Path, names: Collection[str]) -> list[StoredTensor]:
    """The tensors of the safetensors files among `names`."""
    tensors = []
    for path in (folder / name for name in names if name.endswith(".safetensors")):
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            data = file.tell()
        header.pop("__metadata__", None)
        for name, facts in header.items():
            start, end = facts["data_offsets"]
            tensors.append(
                StoredTensor(name, facts["dtype"], facts["shape"], path, data + start, end - start)
            )
    return tensors


def _damage(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(b"version http"):
        return "it is a Git LFS pointer; run git lfs pull"
    if not start.strip(b"\0"):
        return "it is empty"
    if path.suffix != ".safetensors":
        return "the archive has no end" if start.startswith(b"PK") and not zipfile.is_zipfile(path) else None
    try:
        with safe_open(path, framework="numpy"):
            return None
    except SafetensorError as error:
        return first_line(error)
