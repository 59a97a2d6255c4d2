"""Make an earlier release the live one, as a new commit.

Choosing and restoring are apart: a retry of both, after a lost reply, would go back a second time.
"""

from huggingface_hub import CommitOperationAdd, CommitOperationCopy, CommitOperationDelete

from onnxship.core.errors import BadInput, OutsideFault
from onnxship.core.integrity import fixed_files
from onnxship.core.manifest import MANIFEST, README
from onnxship.hub.access import cannot_write
from onnxship.hub.faults import translated_errors
from onnxship.hub.published import Published
from onnxship.hub.readme import carry_over
from onnxship.hub.tree import Content, Tree
from onnxship.publish.history import no_release, previous_release, reading
from onnxship.publish.holds import Hold, Holds
from onnxship.publish.ingredients import ingredients_of
from onnxship.publish.tags import tag_of, tagged


def choose_release(repo: str, to: str | None) -> str:
    """The commit that `to` names, or else that of the release before the live one."""
    with reading(repo, to) as named:
        tree = named if to else previous_release(named)
        if tree is None:
            raise BadInput(
                f"{repo} has no earlier release that was not rolled back itself. "
                f"`onnxship releases {repo}` lists them all, and --to takes any of their tags."
            )
        if not (tree.manifest and tree.commit):
            raise no_release(repo, to)
        return tree.commit


def restore_release(repo: str, commit: str) -> Published:
    with reading(repo) as live, translated_errors(f"roll {repo} back", denied=cannot_write(repo)):
        old = Tree(live.api, repo, commit)
        assert old.manifest and old.manifest_text
        large, small = _intact_files(old)
        small |= {MANIFEST: Content.of(old.manifest_text)} | _readme(live, old)
        is_live = live.manifest is not None and tag_of(live) == tag_of(old)
        if is_live and not _lacks(live, large, small):
            return tagged(live, changed=False)

        small |= _holds(live, old).file
        listed = live.manifest.files if live.manifest else {}
        retired = [path for path in listed if path in live.files and path not in large | small]
        if live.manifest:
            tagged(live, changed=False)
        made = live.api.create_commit(
            repo,
            [
                *(CommitOperationDelete(path, is_folder=False) for path in retired),
                *(CommitOperationCopy(path, path, src_revision=commit) for path in _lacks(live, large, {})),
                *(CommitOperationAdd(path, small[path].source) for path in live.lacks(small)),
            ],
            commit_message=f"Roll back to {tag_of(old)}",
            parent_commit=live.commit,
        )
        stored = Tree(live.api, repo, made.oid)
        if wrong := _lacks(stored, large, small):
            raise OutsideFault(
                f"Commit {made.oid[:8]} of {repo} is live, but differs from {tag_of(old)} in "
                f"{', '.join(wrong)}. Roll back again with --to {tag_of(old)}."
            )
        return tagged(stored, changed=True)


def _intact_files(old: Tree) -> tuple[dict[str, str], dict[str, Content]]:
    """The hashes of the LFS files, which the Hub copies itself, and the content of the others."""
    assert old.manifest
    listed = fixed_files(old.manifest)
    large = {path: file.lfs.sha256 for path, file in old.files.items() if path in listed and file.lfs}
    small = {path: Content.of(data) for path in listed.keys() - large if (data := old.read(path)) is not None}
    found = large | {path: content.sha256 for path, content in small.items()}
    if wrong := [path for path, sha256 in listed.items() if found.get(path) != sha256]:
        raise BadInput(
            f"At that revision, {old.repo} does not hold the release that its manifest describes: "
            f"{', '.join(wrong)} differ. Give --to a tag from `onnxship releases {old.repo}`."
        )
    return large, small


def _lacks(tree: Tree, large: dict[str, str], small: dict[str, Content]) -> list[str]:
    stored = {path: file.lfs.sha256 for path, file in tree.files.items() if file.lfs}
    return [path for path, sha256 in large.items() if stored.get(path) != sha256] + tree.lacks(small)


def _readme(live: Tree, old: Tree) -> dict[str, Content]:
    """The old one byte for byte, unless someone has written around the card since."""
    existing, released = (
        None if text is None else text.decode(errors="replace")
        for text in (live.read(README), old.read(README))
    )
    readme = existing if released is None else carry_over(existing, released)
    return {} if readme is None else {README: Content.of(readme.encode())}


def _holds(live: Tree, old: Tree) -> Holds:
    assert old.manifest
    good = ingredients_of(old.manifest)
    before = Holds.at(live)
    holds = before.without([hold for hold in before.holds if hold.covers(good)])
    if live.manifest is None or tag_of(live) == tag_of(old):
        return holds
    # With the same ingredients, a night replaces only a release that is incomplete or from another gate.
    bad = ingredients_of(live.manifest)
    if bad != good or old.manifest.incomplete or old.manifest.gate != live.manifest.gate:
        holds.holds.append(Hold.against(tag_of(live), live.commit, bad, good))
    return holds
