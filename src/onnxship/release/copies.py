"""`--paths`: a release's files, once more under the names that an app expects.

They are copies, and the originals stay. So the libraries, the test vectors and the comparison with the live
release find every file where they always do, and a copy has the very bytes that passed the gate.
"""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.step import OUR_NAMES
from onnxship.core.errors import BadInput, did_you_mean
from onnxship.core.manifest import VECTORS, Manifest
from onnxship.core.model_files import OVERRIDING, matching
from onnxship.core.store import share
from onnxship.core.variants import VARIANTS, raw_input_file
from onnxship.export.record import Export
from onnxship.settings import Settings
from onnxship.settings.values import would_collide

RECOMMENDED = "recommended"
Graphs = Mapping[str, Mapping[str, str]]
"""For each graph, its files by their variants, and by `RECOMMENDED`."""


def check_before_export(checkpoint: Checkpoint, settings: Settings) -> None:
    """Only the export tells the graphs' names, and which files it adds to the checkpoint's."""
    files = [*checkpoint.companions, *(path.name for path in settings.include)]
    for name in (name for name in settings.paths if "." not in name and name not in files):
        if name not in (known := [RECOMMENDED, *VARIANTS]):
            raise _unknown(name, [*known, *files])
        if checkpoint.kind != "factory":  # A factory's graph may name variants of its own.
            _check_named(name, settings.variants)
    _check_free({path: name for name, path in settings.paths.items()}, files, [])


def check_after_export(exported: Export, settings: Settings) -> None:
    """All but which file is recommended is known by now, and the long steps are still to come."""
    folder = Export.companions_in(exported.folder)
    files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    files += [raw_input_file(settings.name)] if settings.raw_input else []
    graphs = {}
    for graph in exported.graphs:
        own = {name: variant.file(graph.name) for name, variant in VARIANTS.items()}
        graphs[graph.name] = own | {RECOMMENDED: RECOMMENDED}
    copies = _resolve(settings.paths, graphs, [*files, VECTORS])
    for graph in exported.graphs:
        for variant in (name for name in VARIANTS if graphs[graph.name][name] in copies.values()):
            _check_named(variant, graph.variants or settings.variants)
    _check_free(copies, files, graphs)


def wanted_copies(manifest: Manifest, files: Collection[str], settings: Settings) -> dict[str, str]:
    """`{path: file}`, given the release's `files`. A graph refers to its weights by name, which they keep."""
    graphs = {
        graph.name: {it.variant: it.file for it in graph.variants if it.released}
        | {RECOMMENDED: graph.recommended}
        for graph in manifest.graphs
    }
    copies = _resolve(settings.paths, graphs, files)
    for path, file in list(copies.items()):
        if (weights := f"{file}_data") in files:
            copies[str(PurePosixPath(path).with_name(PurePosixPath(weights).name))] = weights
    return copies


def add_copies(folder: Path, manifest: Manifest, settings: Settings) -> dict[str, str]:
    """Put them into the release in `folder`, and give them as the manifest records them."""
    files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    copies = {path: file for path, file in wanted_copies(manifest, files, settings).items() if path != file}
    _check_free(copies, files, [graph.name for graph in manifest.graphs])
    for path, file in copies.items():
        share(folder / file, folder / path)
    return dict(sorted(copies.items()))


def _resolve(paths: Mapping[str, str], graphs: Graphs, files: Collection[str]) -> dict[str, str]:
    known = {file: file for file in files}
    for graph, own in graphs.items():
        known |= {f"{graph}.{name}": file for name, file in own.items()}
        known |= {file: file for name, file in own.items() if name != RECOMMENDED}
        known |= own if len(graphs) == 1 else {}
    for name in (name for name in paths if name not in known):
        if each := [f"{graph}.{name}" for graph, own in graphs.items() if name in own]:
            raise BadInput(f"This model has several graphs. In --paths, write {name} as {' or '.join(each)}.")
        raise _unknown(name, known)
    return {path: known[name] for name, path in paths.items()}


def _unknown(name: str, known: Iterable[str]) -> BadInput:
    return BadInput(f"--paths names '{name}', and the release has no such file. {did_you_mean(name, known)}")


def _check_named(variant: str, named: tuple[str, ...] | None) -> None:
    """An app must not lose its file on the night that the gate leaves it out."""
    if variant != RECOMMENDED and variant not in (named or ["fp32"]):
        raise BadInput(
            f"--paths needs the {variant} file, which this run may not release. Name it in --variants too, "
            f"or give the path to `{RECOMMENDED}`."
        )


def _check_free(copies: Mapping[str, str], files: Collection[str], graphs: Iterable[str]) -> None:
    """No copy may pass for a file of the release, nor for one that a library would look for there."""
    taken = [*files, *(variant.file(name) for name in graphs for variant in VARIANTS.values())]
    taken += [name for name in OUR_NAMES if name != "onnx"]  # That folder has room for more.
    taken += OVERRIDING if "config.json" in files else ()
    for path, file in ((path, file) for path, file in copies.items() if path != file):
        if others := [it for it in taken if would_collide(path, it)] or matching([path], ["onnxship-*.json"]):
            raise BadInput(
                f"--paths cannot put {file} at {path}: in a release, {others[0]} stands for something else. "
                "Choose another path."
            )
