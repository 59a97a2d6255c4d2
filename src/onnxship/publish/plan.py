"""Decide, by content and without an export, whether there is anything to build and to publish."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from onnxship.checkpoint.record import Checkpoint
from onnxship.core import progress
from onnxship.core.errors import OutsideFault
from onnxship.core.integrity import altered_files, read_manifest
from onnxship.core.manifest import Manifest
from onnxship.core.store import library_versions
from onnxship.hub.published import Published
from onnxship.publish.ingredients import Ingredients, differing, ingredients, ingredients_of
from onnxship.publish.step import commit_title
from onnxship.release.result import Release
from onnxship.settings import Settings

if TYPE_CHECKING:
    from onnxship.hub.tree import Tree

UPGRADE_ALONE = (
    "Only the libraries differ from the live release, so this one is verified but not published. "
    "Pass --publish-upgrades to publish it."
)


class ReleasePlan(BaseModel):
    standing: Release | None = None
    """The release that is in the folder now, if there is nothing to build."""
    reasons: list[str] = []
    publish: bool = False
    warnings: list[str] = []

    def explain(self, release: Release) -> Release:
        warnings = [*self.warnings, *(release.published.warnings if release.published else ())]
        return release.model_copy(update={"reasons": self.reasons, "warnings": warnings})


def make_plan(checkpoint: Checkpoint, settings: Settings) -> ReleasePlan:
    """With a repo, that is the record: a folder that lacks the live release gets it by download."""
    wanted = ingredients(checkpoint.source, checkpoint.fingerprints, library_versions())
    if not settings.push:
        return _against_folder(wanted, settings)

    from onnxship.hub.access import cannot_write, find_repo
    from onnxship.hub.client import hub_api
    from onnxship.hub.faults import translated_errors
    from onnxship.hub.tree import Tree

    progress.report(f"comparing with {settings.push}")
    with translated_errors(f"compare with {settings.push}", denied=cannot_write(settings.push)):
        api = hub_api()
        if (repo := find_repo(api, settings.push)) is None:
            return ReleasePlan(reasons=["new"], publish=True)
        title = commit_title(checkpoint.source, wanted, settings)
        return _against_repo(Tree(api, settings.push, repo.sha), wanted, title, settings)


def _against_folder(wanted: Ingredients, settings: Settings) -> ReleasePlan:
    local = read_manifest(settings.folder)
    reasons = _reasons(local, wanted, settings)
    if local and not reasons:
        if not altered_files(settings.folder, local):
            return _stands("unchanged", local, None, settings)
        reasons = ["damaged"]
    return ReleasePlan(reasons=reasons)


def _against_repo(live: Tree, wanted: Ingredients, title: str, settings: Settings) -> ReleasePlan:
    from onnxship.publish.holds import Holds, explain_hold
    from onnxship.publish.mirror import mirror
    from onnxship.publish.tags import tagged

    reasons = _reasons(live.manifest, wanted, settings)
    if live.manifest and not reasons:
        if mirror(live, settings.folder):
            return _stands("unchanged", live.manifest, tagged(live, changed=False), settings)
        reasons = ["damaged"]

    if live.manifest and "held" not in settings.allow and (hold := Holds.at(live).on(wanted)):
        if not mirror(live, settings.folder):
            raise OutsideFault(
                f"The files in {live.repo} are not those of its manifest, and this checkpoint is held. "
                f"Restore them with `onnxship rollback {live.repo} --to TAG`."
            )
        return _stands("held", live.manifest, tagged(live, changed=False), settings, explain_hold(hold))

    if reasons == ["libraries"] and not (settings.publish_upgrades or settings.force):
        verified = _against_folder(wanted, settings).standing
        if verified:
            return _stands("unchanged", verified.manifest, None, settings, UPGRADE_ALONE)
        return ReleasePlan(reasons=reasons, warnings=[UPGRADE_ALONE])

    waiting = settings.pull_request and not settings.force and _proposed_before(live, title, settings)
    return waiting or ReleasePlan(reasons=reasons, publish=True)


def _proposed_before(live: Tree, title: str, settings: Settings) -> ReleasePlan | None:
    """A closed pull request counts too: opening it again each night would overrule its reviewer."""
    from onnxship.hub.tree import Tree
    from onnxship.publish.mirror import mirror
    from onnxship.publish.pull_requests import find_pull_request, proposed

    if found := find_pull_request(live.api, live.repo, title, "open", "draft", "closed"):
        published = proposed(live.api, live.repo, found.num, changed=False)
        tree = Tree(live.api, live.repo, published.commit)
        if tree.manifest and mirror(tree, settings.folder):
            warning = f"This release is not live: its pull request is {found.status}."
            return _stands("unchanged", tree.manifest, published, settings, warning)
    return None


def _reasons(last: Manifest | None, wanted: Ingredients, settings: Settings) -> list[str]:
    if last is None:
        return ["new"]
    reasons = differing(wanted, ingredients_of(last))
    if settings.threads not in (None, last.machine.threads) and "settings" not in reasons:
        reasons.append("settings")  # The timings, and so the recommended file, depend on it.
    return reasons or (["forced"] if settings.force else [])


def _stands(
    status: Literal["unchanged", "held"],
    manifest: Manifest,
    published: Published | None,
    settings: Settings,
    *warnings: str,
) -> ReleasePlan:
    release = Release(
        status=status,
        folder=settings.folder,
        recommended=settings.folder / manifest.recommended,
        published=published,
        manifest=manifest,
        warnings=list(warnings),
    )
    return ReleasePlan(standing=release)
