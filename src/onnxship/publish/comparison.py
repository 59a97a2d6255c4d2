"""How a new release differs from what is live, as far as the files' names and records show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from onnxship.core.manifest import MANIFEST, README, REPORT, VECTORS, GraphRecord, Manifest, Tensor
from onnxship.core.model_files import (
    EXTRACTOR_FILES,
    LICENSE_FILES,
    MODULES,
    TOKENIZER_SETTINGS,
    inside,
    matching,
    model_files,
)
from onnxship.hub.tree import Content
from onnxship.publish.answers import labels_in
from onnxship.publish.ingredients import CHECKPOINT
from onnxship.publish.revision import Revision, companions

OVERRIDING = (
    "tokenizer.json",
    "config.json",
    "generation_config.json",
    *TOKENIZER_SETTINGS,
    *EXTRACTOR_FILES,
    MODULES,
)
"""Libraries obey each of these if it is there, whatever the other files say."""


@dataclass(frozen=True)
class NewRelease:
    folder: Path
    manifest: Manifest

    def read(self, name: str) -> bytes | None:
        return (self.folder / name).read_bytes() if name in self.manifest.files else None

    def is_in(self, live: Revision, name: str) -> bool:
        """Whether both have this file, with the same bytes."""
        return name in self.manifest.files and live.holds(self.folder, name, self.manifest.files[name])

    def differs_from(self, live: Revision, *names: str) -> bool:
        """Whether the live release may have been made with another of these fingerprints or settings."""
        if live.manifest is None:
            return True
        was, now = (it.settings | it.fingerprints for it in (live.manifest, self.manifest))
        return any(was.get(name) != now.get(name) for name in names)


@dataclass(frozen=True)
class Change:
    kind: str
    """What `--allow` calls it."""
    text: str
    """It is published, in the commit's description."""
    cause: str = ""
    """A library's own words, which may quote a row or a local path. Only a refusal shows them."""


def compare_records(live: Manifest, new: Manifest) -> Iterator[Change]:
    graphs = {graph.name: graph for graph in new.graphs}
    for was in live.graphs:
        if now := graphs.get(was.name):
            yield from compare_interface(was.name, was.inputs, was.outputs, now)
    reasons = {verdict.file: verdict.reason for verdict in new.verdicts}
    for verdict in live.verdicts:
        if verdict.released and verdict.file not in new.files:
            why = f": {reason}" if (reason := reasons.get(verdict.file)) else ""
            yield Change("variants", f"{verdict.file} would disappear{why}.")


def compare_interface(
    name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], now: GraphRecord
) -> Iterator[Change]:
    """Inputs are fed by name, but outputs are often taken by position."""
    for kind, before, after in (
        ("inputs", sorted(map(_signature, inputs)), sorted(map(_signature, now.inputs))),
        ("outputs", list(map(_signature, outputs)), list(map(_signature, now.outputs))),
    ):
        if before != after:
            was, is_now = ", ".join(before), ", ".join(after)
            yield Change(kind, f"The {kind} of {name} were {was} and are now {is_now}.")


def _signature(tensor: Tensor) -> str:
    """What an axis is called does not matter to a caller, only that it may vary."""
    sizes = ", ".join(str(size) if isinstance(size, int) else "any" for size in tensor.shape)
    return f"{tensor.name} ({tensor.dtype} [{sizes}])"


def compare_files(live: Revision, new: NewRelease, checkpoint: Path) -> list[Change]:
    return [*_label_order(live, new), *_stale_files(live, new), *_overwritten_files(live, new, checkpoint)]


def _label_order(live: Revision, new: NewRelease) -> Iterator[Change]:
    before, after = labels_in(live.read), labels_in(new.read)
    if not (live.manifest or (before and after)):  # Another tool need not have written its labels down.
        return
    quoted = ([f"'{label}'" for label in labels] for labels in (before, after))
    pairs = enumerate(zip_longest(*quoted, fillvalue="absent"))
    if moved := [f"{index} was {was} and is now {now}" for index, (was, now) in pairs if was != now]:
        more = f"; and {len(moved) - 3} more" if len(moved) > 3 else ""
        yield Change("labels", f"The labels changed: {'; '.join(moved[:3])}{more}.")


def _stale_files(live: Revision, new: NewRelease) -> Iterator[Change]:
    """Someone else's ONNX file was made of an earlier model, and would be loaded with the new tokenizer."""
    if not new.differs_from(live, *CHECKPOINT):
        return
    for path in (*live.foreign_graphs, *(() if live.listed else _overriding_files(live, new))):
        if path not in new.manifest.files:
            yield Change(
                "stale",
                f"{path} is not onnxship's, so it would stay as it is beside the new model's files. "
                "Delete it from the repo if it is out of date.",
            )


def _overriding_files(live: Revision, new: NewRelease) -> Iterator[str]:
    """Optimum also leaves copies beside its ONNX files, which `subfolder="onnx"` would load."""
    yield from matching(live.files, OVERRIDING)
    for name in matching(inside(live.files, "onnx"), OVERRIDING):
        if not (name in new.manifest.files and live.has(f"onnx/{name}", new.manifest.files[name])):
            yield f"onnx/{name}"


def _overwritten_files(live: Revision, new: NewRelease, checkpoint: Path) -> Iterator[Change]:
    """Someone else's files, but for those whose effect is compared by running the live ONNX files.

    A config or a tokenizer matters here only to PyTorch weights in the repo, unless it is the checkpoint's.
    """
    shared = {README, *live.listed, *live.graph_files}
    shared |= {f"{path}_data" for path in live.graph_files}
    if MANIFEST in live.files:
        shared |= {REPORT, VECTORS}
    if not model_files(live.files):
        shared |= set(companions(live.files)) - set(matching(live.files, LICENSE_FILES))
    for path in sorted(new.manifest.files.keys() & live.files.keys() - shared):
        own = checkpoint / path
        if not (new.is_in(live, path) or (own.is_file() and Content.of(own).is_stored_as(live.files[path]))):
            yield Change("files", f"{path} is not onnxship's, and would be replaced by another file.")
