"""Asking each model's destination what is live, and renewing the page. It reads manifests, and no model."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from onnxship.catalog.entries import read_catalog
from onnxship.core import progress
from onnxship.core.errors import OnnxshipError, explained, tolerated
from onnxship.core.integrity import parse_manifest
from onnxship.core.manifest import MANIFEST, Manifest
from onnxship.publish.destinations import open_destination
from onnxship.publish.history import History, manifests_of
from onnxship.publish.identity import files_in, made_of
from onnxship.publish.revision import parse_record, tag_of
from onnxship.release.pages import html_report
from onnxship.release.readings import readings_of
from onnxship.settings import Settings
from onnxship.status.board import PAGE, Board
from onnxship.status.needs import needs_of
from onnxship.status.page import status_page
from onnxship.status.record import ModelStatus, Status, Summary

MODELS_AT_ONCE = 8
MANIFESTS_AT_ONCE = 32
"""What was read before a fault is kept, so a long history gets past a rate limit in a few tries."""
MOST_OF_A_FOLDER = 100


def survey(catalog: Path) -> Status:
    models, board = read_catalog(catalog).models, Board(catalog)
    with board.lock(PAGE), ThreadPoolExecutor(MODELS_AT_ONCE) as pool:
        as_of, nights = datetime.now(UTC), board.nights()
        asked = [pool.submit(_status_of, name, settings, board) for name, settings in models.items()]
        found = [future.result() for future in progress.track(asked, "reading the releases")]
        for model in found:
            model.night = nights.get(model.model)
            model.needs = list(needs_of(model, models[model.model]))
        found.sort(key=lambda model: not model.needs)
        status = Status(catalog=catalog, as_of=as_of, page=board.page, models=found)
        board.write(PAGE, status_page(status).encode(errors="replace"))
        shown = (board.summaries(it.place).values() if it.error else it.releases for it in found)
        board.delete_all_but(
            [it.place for it in found], [it.report for own in shown for it in own if it.report]
        )
    return status


def _status_of(name: str, settings: Settings, board: Board) -> ModelStatus:
    """A place that cannot be read spoils only its own model."""
    model = ModelStatus(model=name, place=settings.push or str(settings.folder))
    kept = board.summaries(model.place)
    names = list(kept)
    try:
        with explained(f"reading {model.place}"):
            (_read_destination if settings.push else _read_folder)(model, kept, board)
    except OnnxshipError as error:
        model.error = str(error)
    if list(kept) != names:
        board.keep(model.place, kept)
    return model


def _read_destination(model: ModelStatus, kept: dict[str, Summary], board: Board) -> None:
    with open_destination(model.place) as destination:
        history = History.of(destination)
        new = [entry for entry in history.releases if entry.tag not in kept]
        for start in range(0, len(new), MANIFESTS_AT_ONCE):
            entries = new[start : start + MANIFESTS_AT_ONCE]
            for entry, manifest in zip(entries, manifests_of(destination, entries), strict=True):
                kept[entry.tag] = _summary(model.place, entry.tag, entry.published, manifest, board)
    model.live, model.since = history.live, history.live_since
    model.held = [hold.release for hold in history.holds.holds]
    model.releases = [kept[entry.tag] for entry in reversed(history.releases)]


def _read_folder(model: ModelStatus, kept: dict[str, Summary], board: Board) -> None:
    """An output folder holds one release. Its history is those that were seen there before."""
    text = files_in(Path(model.place))(MANIFEST)
    if (manifest := parse_manifest(text)) and (record := parse_record(text)):
        name = tag_of(record)
        if name not in kept:
            kept[name] = _summary(model.place, name, manifest.created, manifest, board)
        kept[name] = kept.pop(name)  # One that has come back is the newest again.
        model.live, model.since = name, kept[name].published
    for name in list(kept)[:-MOST_OF_A_FOLDER]:
        del kept[name]
    model.releases = list(kept.values())


def _summary(place: str, name: str, published: datetime, manifest: Manifest | None, board: Board) -> Summary:
    """The report is made anew from the manifest. The release's own could hold anything, even a script."""
    if manifest:
        with tolerated(f"Showing {name} of {place}"):  # Its fields may contradict each other.
            readings, report = readings_of(manifest), board.add_report(place, name, html_report(manifest))
            source = made_of(manifest.source)
            return Summary(name=name, published=published, source=source, readings=readings, report=report)
    return Summary(name=name, published=published)
