"""The releases that a repo has held: listing them, and making an earlier one live again as a new commit."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import CommitOperationCopy
from pydantic import BaseModel

from onnxship.core.errors import BadInput, TransientFault
from onnxship.core.manifest import MANIFEST, README, Figure, Manifest
from onnxship.gate import wording
from onnxship.hub.access import cannot_write
from onnxship.hub.client import hub_client
from onnxship.hub.readme import carry_over
from onnxship.hub.tree import Content
from onnxship.publish.holds import Hold, Holds
from onnxship.publish.identity import ingredients_of, made_of
from onnxship.publish.revision import Revision
from onnxship.release import sentences, tables
from onnxship.release.result import Published


class PastRelease(BaseModel):
    """One line of a repo's history."""

    tag: str
    commit: str
    live: bool
    held: bool
    manifest: Manifest


@contextmanager
def reading(repo: str, revision: str | None = None) -> Iterator[Revision]:
    denied = (
        f"'{repo}' is neither a release folder nor a readable Hub repo. Check the spelling. "
        "For a private repo, set HF_TOKEN or run `hf auth login`."
    )
    with hub_client(f"read {repo}", denied=denied) as api:
        if (found := Revision(api, repo, None).named(revision)) is None:
            raise BadInput(
                f"{repo} has no revision '{revision}'. `onnxship releases {repo}` lists its releases."
            )
        yield found


def no_release(repo: str, revision: str | None) -> BadInput:
    return BadInput(
        f"{repo} has no readable {MANIFEST} at {revision or 'main'}, so it holds no release there. "
        f"`onnxship releases {repo}` lists those that it has."
    )


def list_releases(repo: str, last: int) -> list[PastRelease]:
    """The `last` ones and the live one, the newest first. Each costs requests, which the Hub rations."""
    with reading(repo) as head:
        holds, tags = Holds.at(head), sorted(head.release_tags(), reverse=True)
        if len(tags) > last:  # A tag gives only the day, so the day of the last one wanted is read whole.
            last_day = tags[last - 1].rpartition("-")[0]
            tags = [tag for tag in tags if tag >= last_day]
        by_tag = {tree.tag: tree for tree in (head, *map(head.named, tags)) if tree and tree.manifest}
        age = {commit.commit_id: index for index, commit in enumerate(head.history())}
    if not by_tag:
        raise BadInput(f"{repo} has no releases. Publish one with `onnxship run SOURCE --push {repo}`.")
    releases = [
        PastRelease(
            tag=tag,
            commit=tree.commit,
            live=bool(head.manifest) and tag == head.tag,
            held=bool(holds.on(ingredients_of(tree.manifest))),
            manifest=tree.manifest,
        )
        for tag, tree in by_tag.items()
        if tree.manifest and tree.commit
    ]
    releases.sort(key=lambda release: age.get(release.commit, len(age)))
    return [release for index, release in enumerate(releases) if index < last or release.live]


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


def choose_release(repo: str, to: str | None) -> str:
    """The commit that `to` names, or else that of the release before the live one."""
    with reading(repo) as live:
        if to is None:
            if not ((previous := _previous_release(live)) and previous.commit):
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
    """It is apart from the choice: a retry of both, after a lost reply, would go back a second time."""
    with reading(repo) as live, hub_client(f"roll {repo} back", denied=cannot_write(repo)):
        old = live.at(commit)
        paths, written, warnings = _files_to_restore(old, live), {}, []
        retired = live.retired_files(paths)
        if MANIFEST in live.files and MANIFEST not in paths:
            retired.append(MANIFEST)
        readme = carry_over(live.read(README), old.read(README) or b"")
        # The Hub's client refuses to commit one that is not UTF-8. That must not stop a rollback.
        if readme.decode(errors="ignore").encode() != readme:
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
        if gone := [path for path in retired if live.manifest and path in live.manifest.copies]:
            warnings.append(f"That release had other --paths, so these are gone: {', '.join(gone)}.")
        return stored.tagged(changed=True, warnings=warnings)


def _previous_release(head: Revision) -> Revision | None:
    """The last whole release that was live before this one, and was not itself rolled back.

    Another tool's files count as they were when a release of ours replaced them.
    """
    holds, live, later = Holds.at(head), head.manifest and head.tag, head
    for tree in (head.at(commit.commit_id) for commit in head.history()):
        if tree.manifest:
            # A hold that the commit has itself came with the rollback to it, and is against another.
            held = (it for it in holds.on(ingredients_of(tree.manifest)) if it not in Holds.at(tree).holds)
            if tree.tag != live and not any(held) and not tree.damaged_files:
                return tree
        elif later.manifest and (files := tree.foreign_release(head)):
            is_live = head.manifest is None and all(tree.shares(path, head) for path in files)
            if not is_live:
                return tree
        later = tree
    return None


def _files_to_restore(old: Revision, live: Revision) -> list[str]:
    """The files of the old release, and anyone else's that the live one has replaced."""
    if old.manifest and (wrong := old.damaged_files):
        raise BadInput(
            f"At that revision, {old.repo} does not hold the release that its manifest describes: "
            f"{', '.join(wrong)} differ. Give --to a tag from `onnxship releases {old.repo}`."
        )
    own = old.listed if old.manifest else old.foreign_release(live)
    return sorted({*own, *live.listed, MANIFEST} & old.files.keys())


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
