"""Make an earlier release the live one, as a new commit.

Choosing and restoring are apart: a retry of both, after a lost reply, would go back a second time.
"""

from huggingface_hub import CommitOperationCopy

from onnxship.core.errors import BadInput, TransientFault
from onnxship.core.manifest import MANIFEST, README
from onnxship.hub.access import cannot_write
from onnxship.hub.faults import translated_errors
from onnxship.hub.published import Published
from onnxship.hub.readme import carry_over
from onnxship.hub.tree import Content
from onnxship.publish.history import no_release, previous_release, reading
from onnxship.publish.holds import Hold, Holds
from onnxship.publish.ingredients import ingredients_of
from onnxship.publish.revision import Revision


def choose_release(repo: str, to: str | None) -> str:
    """The commit that `to` names, or else that of the release before the live one."""
    with reading(repo) as live:
        if to is None:
            if not ((previous := previous_release(live)) and previous.commit):
                raise BadInput(
                    f"{repo} has no earlier release that was not rolled back itself. "
                    f"`onnxship releases {repo}` lists them all, and --to takes any of their tags."
                )
            return previous.commit
    with reading(repo, to) as named:
        if not (named.commit and (named.manifest or named.foreign_release(live))):
            raise no_release(repo, to)
        return named.commit


def restore_release(repo: str, commit: str) -> Published:
    with reading(repo) as live, translated_errors(f"roll {repo} back", denied=cannot_write(repo)):
        old = live.at(commit)
        paths, written, warnings = _files_to_restore(old, live), {}, []
        retired = live.retired_files(paths)
        if MANIFEST in live.files and MANIFEST not in paths:
            retired.append(MANIFEST)
        if (readme := _readme(live, old)) is None:
            warnings.append(f"{README} is not UTF-8, so it was left as it is. Its model card is out of date.")
        elif readme:
            written[README] = Content.of(readme)
        elif README in live.files:
            retired.append(README)
        copied = [path for path in paths if not live.shares(path, old)]
        if not (retired or copied or live.lacks(written)):
            return live.tagged(changed=False)

        written |= _holds(live, old).file
        if live.manifest:
            live.tagged(changed=False)
        name = old.tag if old.manifest else commit
        copies = (CommitOperationCopy(path, path, src_revision=commit) for path in copied)
        made = live.commit_on_top(retired, written, *copies, commit_message=f"Roll back to {name}")
        stored = live.at(made.oid)
        if wrong := [path for path in paths if not stored.shares(path, old)] + stored.lacks(written):
            raise TransientFault(
                f"Commit {made.oid[:8]} of {repo} is live, but differs from {name} in "
                f"{', '.join(wrong)}. Roll back again with --to {name}."
            )
        if since := [path for path in stored.foreign_graphs if not stored.shares(path, old)]:
            warnings.append(f"Uploaded by hand since that release, and still live: {', '.join(since)}.")
        return stored.tagged(changed=True, warnings=warnings)


def _files_to_restore(old: Revision, live: Revision) -> list[str]:
    """The files of the old release, and anyone else's that the live one has replaced."""
    if old.manifest and (wrong := old.damaged_files):
        raise BadInput(
            f"At that revision, {old.repo} does not hold the release that its manifest describes: "
            f"{', '.join(wrong)} differ. Give --to a tag from `onnxship releases {old.repo}`."
        )
    own = old.listed if old.manifest else old.foreign_release(live)
    return sorted({*own, *live.listed, MANIFEST} & old.files.keys())


def _readme(live: Revision, old: Revision) -> bytes | None:
    """The old one byte for byte, unless someone has written around the card since.

    None if that is not UTF-8, which the Hub's client refuses to commit. That must not stop a rollback.
    """
    texts = (tree.read(README) for tree in (live, old))
    existing, released = (None if it is None else it.decode(errors="surrogateescape") for it in texts)
    try:
        return carry_over(existing, released or "").encode()
    except UnicodeEncodeError:
        return None


def _holds(live: Revision, old: Revision) -> Holds:
    good = ingredients_of(old.manifest) if old.manifest else {}
    before = Holds.at(live)
    holds = before.without(before.on(good))
    if live.manifest is None or (old.manifest and live.tag == old.tag):
        return holds
    # With the same ingredients, a night replaces only a release that is incomplete or from another gate.
    bad = ingredients_of(live.manifest)
    if not old.manifest or bad != good or old.manifest.incomplete or old.manifest.gate != live.manifest.gate:
        holds.holds.append(Hold.against(live.tag, live.commit, bad, good))
    return holds
