"""Make an earlier release live again, and put a hold on the one that it replaces."""

from onnxship.core.errors import BadInput
from onnxship.publish.destination import Destination
from onnxship.publish.destinations import open_destination
from onnxship.publish.history import no_release, revision_named
from onnxship.publish.holds import Hold, Holds
from onnxship.publish.identity import ingredients_of
from onnxship.publish.revision import Revision
from onnxship.release.result import Published


def choose_release(name: str, to: str | None) -> str:
    """The version that `to` names, or else that of the release before the live one."""
    with open_destination(name) as destination:
        was_restored = any(move.version == destination.live.version for move in destination.log[1:])
        if to is None and was_restored and not destination.is_served:
            return destination.log[0].version  # A rollback was killed. This one ends it, and goes no further.
        chosen = revision_named(destination, to) if to else previous_release(destination)
        if chosen is None:
            raise BadInput(
                f"{name} has no earlier release that was not rolled back itself. "
                f"`onnxship releases {name}` lists them all, and --to takes any of their tags."
            )
        if not (chosen.version and (chosen.manifest or chosen.foreign_release(destination.live))):
            raise no_release(name, to)
        return chosen.version


def restore_release(name: str, version: str) -> Published:
    """It is apart from the choice: a retry of both, after a lost reply, would go back a second time."""
    with open_destination(name, "roll back") as destination:
        live, old = destination.live, revision_named(destination, version)
        if old.manifest and (wrong := old.damaged_files):
            raise BadInput(
                f"At that revision, {name} does not hold the release that its manifest describes: "
                f"{', '.join(wrong)} differ. Give --to a tag from `onnxship releases {name}`."
            )
        if live.manifest:
            destination.confirm()
        published = destination.restore(old, _holds_after(destination.holds, live, old))
        copies = live.manifest.copies if live.manifest and published.changed else ()
        if gone := [path for path in copies if path not in old.files and live.is_ours(path)]:
            return published.with_warnings(
                f"That release had other --paths, so these are gone: {', '.join(gone)}."
            )
        return published


def previous_release(destination: Destination) -> Revision | None:
    """The last whole release that was live before this one, and was not itself rolled back.

    Another tool's files count as they were when a release of ours replaced them.
    """
    live = later = destination.live
    passed: set[str] = set()
    for revision in (destination.at(move.version) for move in destination.log):
        if revision.manifest:
            passed.add(revision.tag)
            # The hold on a release that came before this one was there while this was live, and spared it.
            is_held = any(
                it.release in passed for it in destination.holds.on(ingredients_of(revision.manifest))
            )
            if not (is_held or (live.manifest and revision.tag == live.tag) or revision.damaged_files):
                return revision
        elif later.manifest and (files := revision.foreign_release(live)):
            is_live = live.manifest is None and all(revision.shares(path, live) for path in files)
            if not is_live:
                return revision
        later = revision
    return None


def _holds_after(before: Holds, live: Revision, old: Revision) -> Holds:
    good = ingredients_of(old.manifest) if old.manifest else {}
    holds = before.without(before.on(good))
    if live.manifest is None or (old.manifest and live.tag == old.tag):
        return holds
    # With the same ingredients, a night replaces only a release that is incomplete or from another gate.
    bad = ingredients_of(live.manifest)
    if not old.manifest or bad != good or old.manifest.incomplete or old.manifest.gate != live.manifest.gate:
        hold = Hold.against(live.tag, live.version, bad, good)
        return Holds(holds=[*holds.without([hold]).holds, hold])
    return holds
