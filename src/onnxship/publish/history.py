"""The releases that a repo has held."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import RevisionNotFoundError

from onnxship.core.errors import BadInput
from onnxship.core.manifest import MANIFEST, Figure
from onnxship.gate import wording
from onnxship.hub.client import hub_api
from onnxship.hub.faults import translated_errors
from onnxship.hub.published import PastRelease, made_of
from onnxship.publish.holds import Holds
from onnxship.publish.ingredients import ingredients_of
from onnxship.publish.revision import Revision
from onnxship.release import answer, tables


@contextmanager
def reading(repo: str, revision: str | None = None) -> Iterator[Revision]:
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
        yield Revision(api, repo, commit)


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
        by_tag = {tree.tag: tree for tree in (head, *map(head.named, tags)) if tree.manifest}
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


def previous_release(head: Revision) -> Revision | None:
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


def history_table(releases: list[PastRelease]) -> tables.Table:
    """One line a release, with the figures of its recommended file."""
    return [_history_row(release) for release in releases]


def _history_row(release: PastRelease) -> dict[str, str]:
    verdict = answer.recommended(release.manifest.graphs[0])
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
