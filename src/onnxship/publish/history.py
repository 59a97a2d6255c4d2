"""The releases that a repo has held."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import RevisionNotFoundError

from onnxship.core.errors import BadInput
from onnxship.core.manifest import MANIFEST, Figure
from onnxship.gate import wording
from onnxship.hub.client import hub_api
from onnxship.hub.faults import translated_errors
from onnxship.hub.published import PastRelease
from onnxship.hub.tree import Tree
from onnxship.publish.holds import Holds
from onnxship.publish.ingredients import ingredients_of
from onnxship.publish.ownership import damaged_files, foreign_release
from onnxship.publish.tags import release_tags, tag_of
from onnxship.release import tables


@contextmanager
def reading(repo: str, revision: str | None = None) -> Iterator[Tree]:
    denied = (
        f"'{repo}' is neither a release folder nor a readable Hub repo. Check the spelling. "
        "For a private repo, set HF_TOKEN or run `hf auth login`."
    )
    with translated_errors(f"read {repo}", denied=denied):
        api = hub_api()
        try:
            commit = api.model_info(repo, revision=revision).sha
        except RevisionNotFoundError:
            raise BadInput(
                f"{repo} has no revision '{revision}'. `onnxship releases {repo}` lists its releases."
            ) from None
        yield Tree(api, repo, commit)


def no_release(repo: str, revision: str | None) -> BadInput:
    return BadInput(
        f"{repo} has no readable {MANIFEST} at {revision or 'main'}, so it holds no release there. "
        f"`onnxship releases {repo}` lists those that it has."
    )


def list_releases(repo: str, last: int) -> list[PastRelease]:
    """The `last` ones and the live one, the newest first. Each costs requests, which the Hub rations."""
    with reading(repo) as head:
        api, holds = head.api, Holds.at(head)
        tags = sorted(release_tags(head), reverse=True)
        if len(tags) > last:  # A tag gives only the day, so the day of the last one wanted is read whole.
            last_day = tags[last - 1].rpartition("-")[0]
            tags = [tag for tag in tags if tag >= last_day]
        trees = [Tree(api, repo, api.model_info(repo, revision=tag).sha) for tag in tags]
        by_tag = {tag_of(tree): tree for tree in (head, *trees) if tree.manifest}
        age = {commit.commit_id: index for index, commit in enumerate(api.list_repo_commits(repo))}
    if not by_tag:
        raise BadInput(f"{repo} has no releases. Publish one with `onnxship run SOURCE --push {repo}`.")
    releases = [
        PastRelease(
            tag=tag,
            commit=tree.commit,
            live=bool(head.manifest) and tag == tag_of(head),
            held=holds.on(ingredients_of(tree.manifest)) is not None,
            manifest=tree.manifest,
        )
        for tag, tree in by_tag.items()
        if tree.manifest and tree.commit
    ]
    releases.sort(key=lambda release: age.get(release.commit, len(age)))
    return [release for index, release in enumerate(releases) if index < last or release.live]


def previous_release(head: Tree) -> Tree | None:
    """The last whole release that was live before this one, and was not itself rolled back.

    Another tool's files count as they were when a release of ours replaced them.
    """
    holds, live, later = Holds.at(head), head.manifest and tag_of(head), head
    for commit in head.api.list_repo_commits(head.repo, revision=head.commit):
        tree = Tree(head.api, head.repo, commit.commit_id)
        if tree.manifest:
            if tag_of(tree) != live and not _held_since(tree, holds) and not damaged_files(tree):
                return tree
        elif later.manifest and (files := foreign_release(tree, head)):
            is_live = head.manifest is None and all(tree.shares(path, head) for path in files)
            if not is_live:
                return tree
        later = tree
    return None


def _held_since(tree: Tree, holds: Holds) -> bool:
    """A hold that the commit has itself came with the rollback that restored it, and is against another."""
    assert tree.manifest
    covering = [hold for hold in holds.holds if hold.covers(ingredients_of(tree.manifest))]
    return bool(covering) and any(hold not in Holds.at(tree).holds for hold in covering)


def history_table(releases: list[PastRelease]) -> tables.Table:
    """One line a release, with the figures of its recommended file."""
    rows = []
    for release in releases:
        manifest, source = release.manifest, release.manifest.source
        verdict = next(verdict for verdict in manifest.verdicts if verdict.file == manifest.recommended)
        labelled = [figure for figure in verdict.figures if figure.reference is not None]
        rows.append(
            {
                "Tag": release.tag,
                "State": "live" if release.live else "held" if release.held else "",
                "Source": f"{source.name} at {(source.revision or source.fingerprint)[:12]}",
                "Recommended": verdict.file.removeprefix("onnx/"),
                "Figures": ", ".join(map(_brief, verdict.figures[:1] + labelled[:1])),
                "Size": tables.megabytes(verdict.size_bytes),
                "p50": f"{verdict.timing.p50_ms:.4g} ms" if verdict.timing else "",
            }
        )
    return rows


def _brief(figure: Figure) -> str:
    return f"{figure.name} {wording.number(figure, figure.value)} ({figure.count} {figure.unit})"
