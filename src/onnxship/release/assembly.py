"""Putting the steps' results together as a release."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from onnxship.benchmark.record import Benchmark
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import OutsideFault, explained
from onnxship.core.hashing import checksum, hash_folder, hash_value
from onnxship.core.home import home, reports_folder
from onnxship.core.manifest import MANIFEST, README, REPORT, GraphRecord, Manifest, Verdict
from onnxship.core.paths import LOCAL_PATH
from onnxship.core.store import library_versions, own_code
from onnxship.export.record import Export, ExportedGraph
from onnxship.hub.readme import merge_readme, read_readme
from onnxship.optimize.record import Optimized
from onnxship.quantize.recipe_file import RecipeFile
from onnxship.quantize.record import Candidates
from onnxship.release.copies import add_copies
from onnxship.release.folder import check_folder, replacing
from onnxship.release.pages import html_report, model_card
from onnxship.release.result import Release, Status
from onnxship.settings import Settings
from onnxship.verify.record import Verified
from onnxship.wrap.record import Wrapped


@dataclass(frozen=True)
class Results:
    checkpoint: Checkpoint
    exported: Export
    optimized: Optimized
    candidates: Candidates
    verified: Verified
    timed: Benchmark
    wrapped: Wrapped | None = None


@contextmanager
def staged_release(results: Results, settings: Settings) -> Iterator[tuple[Path, Release]]:
    """The release, and where it lies for now. It moves in only if the block, and so the upload, ends well."""
    destination = settings.folder
    with explained("writing the release"), replacing(destination) as staging:
        manifest = Manifest.model_validate(_without_paths(_manifest(results, settings).model_dump()))
        for entry in filter(None, [results.verified, results.wrapped]):
            _copy_verified(entry, manifest.verdicts, staging, destination)
        settings.resolved_target.finish_release(staging, manifest)
        beside = [path.name for path in staging.iterdir()]
        manifest.copies = add_copies(staging, manifest, settings)
        card = model_card(manifest, results.exported.usage, beside, settings)
        (staging / README).write_bytes(merge_readme(read_readme(destination), card).encode())
        (staging / REPORT).write_text(html_report(manifest), encoding="utf-8")
        RecipeFile.of(manifest).write(staging)
        manifest.files = hash_folder(staging)
        (staging / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
        report = _keep_report(destination.name, html_report(manifest, results.verified.changes))
        check_folder(destination)  # What would keep the folder from moving in must also stop the upload.
        status: Status = "unchanged" if _alike(destination, staging) else "released"
        yield staging, Release.of(manifest, destination, status, report=report)


def _keep_report(model: str, page: str) -> Path:
    """The copy with the changed rows. It lies outside the release, where no upload of the folder takes it.

    It is named by its content, so that no later run puts another report at a path that this run gave out.
    """
    report = reports_folder() / f"{model}-{hash_value(page)[:12]}.html"
    report.parent.mkdir(parents=True, exist_ok=True)
    report.write_text(page, encoding="utf-8")
    return report


def _copy_verified(verified: Verified | Wrapped, verdicts: list[Verdict], staging: Path, last: Path) -> None:
    """A graph that the `last` release has too is linked. Nothing edits a graph, and that folder will go."""
    unwanted = {verdict.file for verdict in verdicts if not verdict.released}
    for name, wanted in verified.files.items():
        if name.removesuffix("_data") in unwanted:
            continue
        (copy := staging / name).parent.mkdir(parents=True, exist_ok=True)
        is_graph = name.removesuffix("_data").endswith(".onnx")
        if is_graph and _linked(copy, last / name, wanted):
            continue
        if checksum(shutil.copyfile(verified.folder / name, copy)) != wanted:
            raise OutsideFault(f"{name} changed after it passed the gate. Check the disk, and run again.")


def _linked(link: Path, file: Path, wanted: str) -> bool:
    with suppress(OSError):  # There is no such file, or the disk has no links.
        if not file.is_symlink() and checksum(file) == wanted:
            link.hardlink_to(file)
    return link.exists()


def _manifest(results: Results, settings: Settings) -> Manifest:
    exported, fp32 = results.exported, results.verified.verdicts[0]
    measure = exported.pipeline.measures[fp32.graph]
    graphs = [_graph_record(graph, results, settings) for graph in exported.graphs]
    steps = {
        "export": exported,
        "graph-optimize": results.optimized,
        "quantize": results.candidates,
        "verify": results.verified,
        "benchmark": results.timed,
        "raw-input": results.wrapped,
    }
    return Manifest(
        created=results.timed.finished,
        source=results.checkpoint.source,
        task=results.checkpoint.task,
        max_length=exported.max_length,
        tested_length=exported.tested_length,
        settings=settings.recorded,
        fingerprints=results.checkpoint.fingerprints,
        evidence=exported.evidence,
        metadata=results.verified.metadata,
        graphs=graphs,
        recommended=graphs[0].recommended,
        raw_input=results.wrapped.record if results.wrapped else None,
        notes=[
            *results.checkpoint.notes,
            *exported.notes,
            *(_without_paths(note, "reason") for note in results.candidates.notes),
            *(warning for figure in fp32.figures for warning in measure.label_warnings(figure)),
            *_renamed(results, settings),
        ],
        untested=exported.untested,
        machine=results.timed.machine,
        runtimes=results.verified.runtimes,
        consumers=results.verified.consumers,
        libraries=library_versions(),
        gate=own_code(),
        incomplete=results.candidates.incomplete,
        durations={name: entry.duration for name, entry in steps.items() if entry},
        files={},
    )


def _without_paths(value: Any, key: str = "") -> Any:
    """Why a file or a runtime failed may be a library's error, which names its files by their full paths."""
    if isinstance(value, dict):
        return {name: _without_paths(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item, key) for item in value]
    if isinstance(value, str) and key in ("reason", "missing"):
        return LOCAL_PATH.sub(lambda path: PureWindowsPath(path[0]).name, value.replace(str(home()), "~"))
    return value


def _renamed(results: Results, settings: Settings) -> list[str]:
    """The card tells the other libraries where the files are. These cannot be told."""
    if settings.name == "model":
        return []
    blind, exported = [], results.exported
    answering = exported.pipeline.graphs_for(exported.graphs[0].name)
    if settings.resolved_target.library and len(answering) > 1 and exported.usage:
        blind.append(settings.resolved_target.library)
    if "modules.json" in results.verified.files:
        blind.append("Text Embeddings Inference")
    return [f"{it} finds only files with the usual names. For it, leave out --name." for it in blind]


def _graph_record(graph: ExportedGraph, results: Results, settings: Settings) -> GraphRecord:
    recommendation, interface = results.timed.graphs[graph.name], results.optimized.graphs[graph.name]
    return GraphRecord(
        name=graph.name,
        inputs=interface.inputs,
        outputs=interface.outputs,
        parameters=graph.parameters,
        opset=settings.opset,
        exporter=graph.exporter,
        timed_shapes=recommendation.timings.shapes,
        pytorch=recommendation.timings.pytorch,
        variants=results.timed.verdicts(results.verified, graph.name),
        recommended=recommendation.file,
        together=recommendation.together,
        after=results.exported.pipeline.fed_by.get(graph.name),
        report=graph.report,
    )


def _alike(existing: Path, staging: Path) -> bool:
    record = existing / MANIFEST
    same_record = record.is_file() and record.read_bytes() == (staging / MANIFEST).read_bytes()
    return same_record and hash_folder(existing, checksum) == hash_folder(staging, checksum)
