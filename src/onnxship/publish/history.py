"""The releases that a destination has held, read without downloading a model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Self

from pydantic import BaseModel

from onnxship.core.errors import BadInput
from onnxship.core.manifest import MANIFEST, Figure, Manifest
from onnxship.gate import wording
from onnxship.publish.destination import Destination, Move
from onnxship.publish.destinations import open_destination
from onnxship.publish.holds import Holds
from onnxship.publish.identity import ingredients_of, made_of
from onnxship.publish.revision import Revision
from onnxship.release import sentences, tables

READS_AT_ONCE = 8


class Entry(BaseModel):
    """One release in a history. Its files never change, so what is read of them may be kept by its tag."""

    tag: str
    version: str
    """`destination.at(version).read(name)` gives one of its files, such as the report."""
    published: datetime
    """When it first went live."""


class History(BaseModel):
    """All but the manifests. It takes a few requests, however many releases there are."""

    releases: list[Entry]
    """The newest first."""
    live: str | None
    """The tag of the live release."""
    live_since: datetime | None
    holds: Holds

    @classmethod
    def of(cls, destination: Destination) -> Self:
        moves, head = destination.log, destination.live
        live = head.tag if head.manifest else None
        if live and all(move.tag != live for move in moves):  # It was committed by hand.
            moves = [Move(version=moves[0].version, tag=live, time=moves[0].time), *moves]
        entries: dict[str, Entry] = {}
        for move in reversed(moves):
            if move.tag:
                entry = Entry(tag=move.tag, version=move.version, published=move.time)
                entries.setdefault(move.tag, entry).version = move.version
        since = next(move.time for move in moves if move.tag == live) if live else None
        return cls(
            releases=[*reversed(entries.values())], live=live, live_since=since, holds=destination.holds
        )


def manifests_of(destination: Destination, entries: Sequence[Entry]) -> list[Manifest | None]:
    """One download each, several at a time. None for one that is damaged."""
    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        return list(pool.map(lambda entry: destination.at(entry.version).manifest, entries))


class PastRelease(BaseModel):
    """One line of `onnxship releases`."""

    tag: str
    commit: str
    """The destination's own name for it: a commit, a folder or a version's number."""
    published: datetime
    live: bool
    held: bool
    manifest: Manifest


def list_releases(name: str, last: int) -> list[PastRelease]:
    """The `last` ones and the live one, the newest first. Each costs requests, which the Hub rations."""
    with open_destination(name) as destination:
        history = History.of(destination)
        entries = [it for index, it in enumerate(history.releases) if index < last or it.tag == history.live]
        manifests = manifests_of(destination, entries)
    if not any(manifests):
        raise BadInput(f"{name} has no releases. Publish one with `onnxship run SOURCE --push {name}`.")
    return [
        PastRelease(
            tag=entry.tag,
            commit=entry.version,
            published=entry.published,
            live=entry.tag == history.live,
            held=bool(history.holds.on(ingredients_of(manifest))),
            manifest=manifest,
        )
        for entry, manifest in zip(entries, manifests, strict=True)
        if manifest
    ]


def history_row(release: PastRelease) -> dict[str, str]:
    """A release as a line of a table, with the figures of its recommended file."""
    verdict = sentences.recommended(release.manifest.graphs[0])
    return {
        "Tag": release.tag,
        "State": "live" if release.live else "held" if release.held else "",
        "Source": made_of(release.manifest.source),
        "Recommended": verdict.file.removeprefix("onnx/"),
        "Figures": ", ".join(map(_brief, verdict.figures[:1] + tables.first_on_labels(verdict.figures))),
        "Size": tables.megabytes(verdict.size_bytes),
        "p50": tables.milliseconds(verdict.timing.p50_ms) if verdict.timing else "",
    }


def _brief(figure: Figure) -> str:
    return f"{figure.name} {wording.number(figure, figure.value)} ({figure.count} {figure.unit})"


def revision_named(destination: Destination, revision: str | None) -> Revision:
    """What the user's tag or version names, or else what is live."""
    if (found := destination.named(revision) if revision else destination.live) is None:
        name = destination.name
        raise BadInput(f"{name} has no revision '{revision}'. `onnxship releases {name}` lists its releases.")
    return found


def no_release(name: str, revision: str | None) -> BadInput:
    where = f"at {revision}, so it holds no release there" if revision else "that is live"
    return BadInput(
        f"{name} has no readable {MANIFEST} {where}. Check the spelling, or list its releases with "
        f"`onnxship releases {name}`."
    )
