"""The last look before a release goes live: would this release hurt those who use the live one?"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from onnxship.core.errors import GateRefused
from onnxship.core.graph_files import describe_tensor
from onnxship.core.hashing import hash_file
from onnxship.core.manifest import (
    MANIFEST,
    ONLY_LAST_LOGITS,
    PREDICTOR,
    README,
    RECIPE,
    REPORT,
    REQUIREMENTS,
    VECTORS,
    GraphRecord,
    Manifest,
    Tensor,
)
from onnxship.core.model_files import LICENSE_FILES, OVERRIDING, inside, matching, model_files
from onnxship.core.store import scratch_folder
from onnxship.export.record import Export
from onnxship.publish.destination import Destination
from onnxship.publish.holds import Holds
from onnxship.publish.identity import CHECKPOINT, Answers, files_in, ingredients_of
from onnxship.publish.pair import Change, ReleasePair
from onnxship.publish.revision import companions
from onnxship.publish.trial import changed_answers
from onnxship.settings import Settings


def review_release(
    folder: Path, new: Manifest, exported: Export, settings: Settings, destination: Destination
) -> tuple[list[str], Holds]:
    """The changes that the user allowed, and the holds that remain. Other changes are refused."""
    live, holds = destination.live, destination.holds
    met = list(
        holds.against(ingredients_of(new), lambda: Answers.of(files_in(folder)), live, destination.named)
    )
    if met and "held" not in settings.allow:
        raise GateRefused(f"{met[0].explanation} Nothing was replaced or published.")

    with scratch_folder() as scratch:
        pair = ReleasePair(live, scratch, new, folder, exported, settings)
        changes = [*files_not_run(new), *(compare_records(live.manifest, new) if live.manifest else ())]
        for find in (_label_order, _stale_files, _overwritten_files, _edits_by_hand, _foreign_interfaces):
            changes += find(pair)
        changes += changed_answers(pair)
    if blocking := [change for change in changes if change.kind not in settings.allow]:
        kinds = ",".join(dict.fromkeys([*settings.allow, *(change.kind for change in blocking)]))
        listed = "".join(f"- {change.text} {change.cause}".rstrip() + "\n" for change in blocking)
        raise GateRefused(
            f"This release could break those who use {live.place}:\n{listed}"
            f"If that is intended, pass --allow {kinds}. Nothing was replaced or published."
        )
    return [change.text for change in changes], holds.without(met)


def files_not_run(manifest: Manifest) -> Iterator[Change]:
    """A required runtime may be lost after the check before the export, or may not take a file."""
    released = [verdict for verdict in manifest.verdicts if verdict.released]
    for runtime in (runtime for runtime in manifest.runtimes if runtime.required):
        found = {verdict.file: verdict.runtimes.get(runtime.runner) for verdict in released}
        if files := [file for file, there in found.items() if there is None or there.outcome == "not run"]:
            why = f" {runtime.missing}" if runtime.missing else ""
            yield Change("runtimes", f"{', '.join(files)} never ran in {runtime.name}.{why}")


def compare_records(live: Manifest, new: Manifest) -> Iterator[Change]:
    graphs = {graph.name: graph for graph in new.graphs}
    for was in live.graphs:
        if now := graphs.get(was.name):
            yield from _compare_interface(was.name, was.inputs, was.outputs, now)
    reasons = {verdict.file: verdict.reason for verdict in new.verdicts}
    for verdict in live.every_verdict:
        if verdict.released and verdict.file not in new.files:
            why = f": {reason}" if (reason := reasons.get(verdict.file)) else ""
            yield Change("variants", f"{verdict.file} would disappear{why}.")
    yield from _compare_copies(live, new)
    before, after = _logits_of(live), _logits_of(new)
    for file in (file for file in before if after.get(file, before[file]) != before[file]):
        yield Change("outputs", f"{file} gave the logits of {before[file]}, and now those of {after[file]}.")


def _logits_of(manifest: Manifest) -> dict[str, str]:
    return {
        it.file: "the last token" if it.recipe and ONLY_LAST_LOGITS in it.recipe.passes else "all tokens"
        for it in manifest.verdicts
        if it.released
    }


def _compare_copies(live: Manifest, new: Manifest) -> Iterator[Change]:
    """Apps load these paths. One may go to another variant of its graph, which is what it is for."""
    for path in live.copies:
        was, now = live.graph_at(path), new.graph_at(path)
        if path not in new.files and not path.endswith(".onnx_data"):
            yield Change("variants", f"{path} would disappear: --paths no longer has it.")
        elif was and now and was.name != now.name:
            yield from _compare_interface(path, was.inputs, was.outputs, now)


def _compare_interface(
    name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], now: GraphRecord
) -> Iterator[Change]:
    """Inputs are fed by name, but outputs are often taken by position."""
    for kind, before, after in (
        ("inputs", sorted(it.signature for it in inputs), sorted(it.signature for it in now.inputs)),
        ("outputs", [it.signature for it in outputs], [it.signature for it in now.outputs]),
    ):
        if before != after:
            was, is_now = ", ".join(before), ", ".join(after)
            yield Change(kind, f"The {kind} of {name} were {was} and are now {is_now}.")


def _foreign_interfaces(pair: ReleasePair) -> Iterator[Change]:
    """How the inputs and outputs change where another tool's file is replaced."""
    for file in pair.files:
        if file.record is None and file.path in pair.new.files and (model := pair.read_graph(file.path)):
            inputs = [describe_tensor(it) for it in model.graph.inputs if not it.is_initializer()]
            outputs = [_with_known_sizes(describe_tensor(it), file.graph) for it in model.graph.outputs]
            yield from _compare_interface(file.path, inputs, outputs, file.graph)


def _with_known_sizes(theirs: Tensor, graph: GraphRecord) -> Tensor:
    """Exporters often leave an output's sizes open, though they are fixed."""
    ours = next((tensor for tensor in graph.outputs if tensor.name == theirs.name), None)
    if ours is None or len(theirs.shape) not in (0, len(ours.shape)):
        return theirs
    sizes = zip(theirs.shape or ours.shape, ours.shape, strict=True)
    shape = [size if isinstance(size, int) else own for size, own in sizes]
    return theirs.model_copy(update={"shape": shape})


def _label_order(pair: ReleasePair) -> Iterator[Change]:
    before, after = pair.labels
    if not (pair.live.manifest or (before and after)):  # Another tool's files need not name their labels.
        return
    quoted = ([f"'{label}'" for label in labels] for labels in (before, after))
    pairs = enumerate(zip_longest(*quoted, fillvalue="absent"))
    if moved := [f"{index} was {was} and is now {now}" for index, (was, now) in pairs if was != now]:
        more = f"; and {len(moved) - 3} more" if len(moved) > 3 else ""
        yield Change("labels", f"The labels changed: {'; '.join(moved[:3])}{more}.")


def _stale_files(pair: ReleasePair) -> Iterator[Change]:
    """Someone else's ONNX file was made of an earlier model, and would be loaded with the new tokenizer."""
    if not pair.differ_in(*CHECKPOINT):
        return
    for path in (*pair.live.foreign_graphs, *(() if pair.live.listed else _overriding_files(pair))):
        if path not in pair.new.files:
            yield Change(
                "stale",
                f"{path} is not onnxship's, so it would stay as it is beside the new model's files. "
                "Delete it from the repo if it is out of date.",
            )


def _overriding_files(pair: ReleasePair) -> Iterator[str]:
    """Optimum also leaves copies beside its ONNX files, which `subfolder="onnx"` would load."""
    live, new = pair.live, pair.new
    yield from matching(live.files, OVERRIDING)
    for name in matching(inside(live.files, "onnx"), OVERRIDING):
        if not (name in new.files and live.has(f"onnx/{name}", new.files[name])):
            yield f"onnx/{name}"


def _overwritten_files(pair: ReleasePair) -> Iterator[Change]:
    """Someone else's files, but for those whose effect is compared by running the live ONNX files.

    A config or a tokenizer matters here only to PyTorch weights in the repo, unless it is the checkpoint's.
    """
    live = pair.live
    shared = {README, *live.listed, *live.graph_files}
    shared |= {f"{path}_data" for path in live.graph_files}
    if MANIFEST in live.files:
        shared |= {RECIPE, REPORT, VECTORS}
    if not model_files(live.files):
        shared |= set(companions(live.files)) - set(matching(live.files, LICENSE_FILES))
    for path in sorted((pair.new.files.keys() & live.files) - shared):
        own = (checkpoint := pair.exported.user_files.folder) / path
        if not (pair.both_have(path) or (own.is_file() and live.has(path, hash_file(own), checkpoint))):
            yield Change("files", f"{path} is not onnxship's, and would be replaced by another file.")


def _edits_by_hand(pair: ReleasePair) -> Iterator[Change]:
    """Our files that someone has since replaced, and that the release would replace again."""
    live = pair.live
    for path in sorted(live.listed.keys() & live.files & pair.new.files.keys()):
        if not (live.is_ours(path) or pair.both_have(path)) and _is_usable(pair, path):
            yield Change("files", f"{path} was changed by hand, and would be replaced.")


def _is_usable(pair: ReleasePair, path: str) -> bool:
    """A graph or a config that cannot be read is damage, and is simply put back."""
    if path.endswith(".onnx"):
        return pair.read_graph(path) is not None
    with suppress(ValueError):
        if path.endswith(".json"):
            return bool(json.loads(pair.live.read(path) or b""))
    return bool(matching([path], (*LICENSE_FILES, PREDICTOR, REQUIREMENTS)))
