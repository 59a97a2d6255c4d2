"""Make an earlier release the live one, as a new commit.

Choosing and restoring are apart: a retry of both, after a lost reply, would go back a second time.
"""

from huggingface_hub import CommitOperationAdd, CommitOperationCopy, CommitOperationDelete

from onnxship.core.errors import BadInput, TransientFault
from onnxship.core.manifest import MANIFEST, README
from onnxship.hub.access import cannot_write
from onnxship.hub.faults import translated_errors
from onnxship.hub.published import Published
from onnxship.hub.readme import carry_over
from onnxship.hub.tree import Content, Tree
from onnxship.publish.history import no_release, previous_release, reading
from onnxship.publish.holds import Hold, Holds
from onnxship.publish.ingredients import ingredients_of
from onnxship.publish.ownership import (
    damaged_files,
    foreign_graphs,
    foreign_release,
    listed_files,
    retired_files,
)
from onnxship.publish.tags import tag_of, tagged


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
        if not (named.commit and (named.manifest or foreign_release(named, live))):
            raise no_release(repo, to)
        return named.commit


def restore_release(repo: str, commit: str) -> Published:
    with reading(repo) as live, translated_errors(f"roll {repo} back", denied=cannot_write(repo)):
        old = Tree(live.api, repo, commit)
        large, small = _files_to_restore(old, live)
        retired, warnings = retired_files(live, large | small), []
        if MANIFEST in live.files and MANIFEST not in small:
            retired.append(MANIFEST)
        if (readme := _readme(live, old)) is None:
            warnings.append(f"{README} is not UTF-8, so it was left as it is. Its model card is out of date.")
        elif readme:
            small[README] = Content.of(readme)
        elif README in live.files:
            retired.append(README)
        if not (retired or _lacks(live, large, small)):
            return tagged(live, changed=False)

        small |= _holds(live, old).file
        if live.manifest:
            tagged(live, changed=False)
        name = tag_of(old) if old.manifest else commit
        made = live.api.create_commit(
            repo,
            [
                *(CommitOperationDelete(path, is_folder=False) for path in retired),
                *(CommitOperationCopy(path, path, src_revision=commit) for path in _lacks(live, large, {})),
                *(CommitOperationAdd(path, small[path].source) for path in live.lacks(small)),
            ],
            commit_message=f"Roll back to {name}",
            parent_commit=live.commit,
        )
        stored = Tree(live.api, repo, made.oid)
        if wrong := _lacks(stored, large, small):
            raise TransientFault(
                f"Commit {made.oid[:8]} of {repo} is live, but differs from {name} in "
                f"{', '.join(wrong)}. Roll back again with --to {name}."
            )
        if since := [path for path in foreign_graphs(stored) if not stored.shares(path, old)]:
            warnings.append(f"Uploaded by hand since that release, and still live: {', '.join(since)}.")
        return tagged(stored, changed=True).model_copy(update={"warnings": tuple(warnings)})


def _files_to_restore(old: Tree, live: Tree) -> tuple[dict[str, str], dict[str, Content]]:
    """The hashes of the LFS files, which the Hub copies itself, and the content of the others.

    They are the files of the old release, and anyone else's that the live one has replaced.
    """
    if old.manifest and (wrong := damaged_files(old)):
        raise BadInput(
            f"At that revision, {old.repo} does not hold the release that its manifest describes: "
            f"{', '.join(wrong)} differ. Give --to a tag from `onnxship releases {old.repo}`."
        )
    own = listed_files(old) if old.manifest else foreign_release(old, live)
    paths = sorted({*own, *listed_files(live), MANIFEST} & old.files.keys())
    large = {path: lfs.sha256 for path in paths if (lfs := old.files[path].lfs)}
    return large, {path: Content.of(old.read(path) or b"") for path in paths if path not in large}


def _lacks(tree: Tree, large: dict[str, str], small: dict[str, Content]) -> list[str]:
    return [path for path, sha256 in large.items() if not tree.has(path, sha256)] + tree.lacks(small)


def _readme(live: Tree, old: Tree) -> bytes | None:
    """The old one byte for byte, unless someone has written around the card since.

    None if that is not UTF-8, which the Hub's client refuses to commit. That must not stop a rollback.
    """
    existing, released = (
        None if text is None else text.decode(errors="surrogateescape")
        for text in (live.read(README), old.read(README))
    )
    try:
        return carry_over(existing, released or "").encode()
    except UnicodeEncodeError:
        return None


def _holds(live: Tree, old: Tree) -> Holds:
    good = ingredients_of(old.manifest) if old.manifest else {}
    before = Holds.at(live)
    holds = before.without([hold for hold in before.holds if hold.covers(good)])
    if live.manifest is None or (old.manifest and tag_of(live) == tag_of(old)):
        return holds
    # With the same ingredients, a night replaces only a release that is incomplete or from another gate.
    bad = ingredients_of(live.manifest)
    if not old.manifest or bad != good or old.manifest.incomplete or old.manifest.gate != live.manifest.gate:
        holds.holds.append(Hold.against(tag_of(live), live.commit, bad, good))
    return holds
