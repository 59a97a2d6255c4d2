"""Decide, by content, whether there is anything to build and to publish. That seldom takes an export."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from onnxship.checkpoint.record import Checkpoint
from onnxship.core import progress
from onnxship.core.errors import OutsideFault
from onnxship.core.integrity import altered_files, read_manifest
from onnxship.core.manifest import README, Manifest
from onnxship.core.store import library_versions, scratch_folder
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.hub.published import Published
from onnxship.hub.readme import decode_readme, read_readme
from onnxship.publish.ingredients import differing, ingredients, ingredients_of
from onnxship.publish.last_words import describe_live, nothing_live
from onnxship.publish.step import commit_title
from onnxship.release.result import Release
from onnxship.settings import Settings
from onnxship.verify.again import Judgment, judge_again, known_judgment
from onnxship.verify.oldest import can_run_now
from onnxship.verify.record import VerifySettings

if TYPE_CHECKING:
    from onnxship.hub.tree import Tree
    from onnxship.publish.holds import Hold

UPGRADE_ALONE = (
    "Only the libraries differ from the live release, so this one is verified but not published. "
    "Pass --publish-upgrades to publish it."
)
NOT_URGENT = {"libraries", "runtimes", "incomplete"}
"""The reasons to rebuild that find nothing wrong with the last release's files."""


class ReleasePlan(BaseModel):
    standing: Release | None = None
    """The release that is in the folder now, if there is nothing to build."""
    reasons: list[str] = []
    publish: bool = False
    warnings: list[str] = []
    needs_export: bool = False
    """Whether the plan must be made again, with PyTorch's answers at hand."""
    held: bool = False
    """Whether a rollback to another tool's files took this model down, so that only the folder gets it."""
    kept: tuple[str, ...] = ()
    """The last release's lossy files, if it was made of the same model, data and settings."""
    live: str = ""
    """What was live in the repo when the plan was made, as a sentence."""

    def explain(self, release: Release) -> Release:
        """The release with why it was built and, unless it is the live one, with what is."""
        published = release.published
        warnings = [*release.warnings, *self.warnings, *(published.warnings if published else ())]
        if self.live and (published is None or published.pull_request):
            warnings.append(self.live)
        outcome = {"status": "held"} if self.held else {"reasons": self.reasons}
        return release.model_copy(update={**outcome, "warnings": warnings})


def make_plan(checkpoint: Checkpoint, exported: Export | None, settings: Settings) -> ReleasePlan:
    """With a repo, that is the record: a folder that lacks the live release gets it by download."""
    planner = _Planner(checkpoint, exported, settings)
    try:
        plan = planner.against_repo(settings.push) if settings.push else planner.against_folder()
    except _NeedsExport:
        return ReleasePlan(reasons=planner.reasons, needs_export=True, live=planner.live)
    plan.live, plan.kept = planner.live, planner.kept
    if plan.standing:
        plan.standing = plan.explain(plan.standing)
    else:
        _check_ahead(plan, settings)
    return plan


def _check_ahead(plan: ReleasePlan, settings: Settings) -> None:
    """Refuse before the export what would stop the release after it. A release that stands needs neither."""
    read_readme(settings.folder)
    if plan.publish:
        from onnxship.publish.required_runtimes import check_runtimes

        check_runtimes(settings)


def _findings(today: Judgment) -> list[str]:
    return [
        *(f"Today's gate refuses the last release: {fault}." for fault in today.faults),
        *(
            f"{file} is within every limit, but unproven by today's gate. It stays until the model changes. "
            "To keep it then, pass more real rows in --data, or name it in --variants."
            for file in today.unproven
        ),
    ]


class _NeedsExport(Exception):
    pass


class _Planner:
    def __init__(self, checkpoint: Checkpoint, exported: Export | None, settings: Settings) -> None:
        self._checkpoint, self._exported, self._settings = checkpoint, exported, settings
        self._wanted = ingredients(checkpoint.source, checkpoint.fingerprints, library_versions())
        self.reasons: list[str] = []
        self.live = ""
        self.kept: tuple[str, ...] = ()

    def against_folder(self) -> ReleasePlan:
        folder = self._settings.folder
        local = read_manifest(folder)
        reasons = self._reasons(local)
        if local is None or (reasons and not self._stands_if_unproven):
            return ReleasePlan(reasons=reasons)
        if altered_files(folder, local):
            return ReleasePlan(reasons=reasons or ["damaged"])
        today = self._judged(local, partial(shutil.copytree, folder, dirs_exist_ok=True))
        if today.faults:
            return ReleasePlan(reasons=["gate"], warnings=_findings(today))
        if reasons and not today.unproven:
            return ReleasePlan(reasons=reasons)
        return self._stands("unchanged", local, None, *_findings(today))

    def against_repo(self, name: str) -> ReleasePlan:
        from onnxship.hub.access import cannot_write, find_repo
        from onnxship.hub.client import hub_api
        from onnxship.hub.faults import translated_errors
        from onnxship.hub.tree import Tree

        progress.report(f"comparing with {name}")
        with translated_errors(f"compare with {name}", denied=cannot_write(name)):
            api = hub_api()
            if (repo := find_repo(api, name)) is None:
                self.live = nothing_live(name)
                return ReleasePlan(reasons=["new"], publish=True)
            live = Tree(api, name, repo.sha)
            self.live = describe_live(live)
            if (plan := self._against_live(live)).publish:
                decode_readme(live.read(README), name)
            return plan

    def _against_live(self, live: Tree) -> ReleasePlan:
        from onnxship.publish.mirror import download_release, mirror
        from onnxship.publish.tags import tagged

        settings = self._settings
        plan = ReleasePlan(reasons=self._reasons(live.manifest), publish=True)
        upgraded = plan.reasons == ["libraries"] and not (settings.publish_upgrades or settings.force)
        if live.manifest and not plan.reasons and not mirror(live, settings.folder):
            plan.reasons = ["damaged"]
        if live.manifest and (upgraded or not plan.reasons or self._stands_if_unproven):
            today = self._judged(live.manifest, partial(download_release, live))
            if today.faults:
                plan, upgraded = ReleasePlan(reasons=["gate"], warnings=_findings(today), publish=True), False
            elif not plan.reasons or (today.unproven and mirror(live, settings.folder)):
                return self._stands(
                    "unchanged", live.manifest, tagged(live, changed=False), *_findings(today)
                )
        if hold := self._hold(live):
            return self._held(live, hold)
        if upgraded:
            return self._only_in_folder(plan.reasons, UPGRADE_ALONE)
        waiting = settings.pull_request and not settings.force and self._proposed_before(live, plan.reasons)
        return waiting or plan

    def _reasons(self, last: Manifest | None) -> list[str]:
        if last is None:
            return ["new"]
        # A library that the last release did not record is no reason to rebuild, only to judge again.
        libraries = {name: library_versions().get(name, "") for name in last.libraries}
        wanted = ingredients(self._checkpoint.source, self._checkpoint.fingerprints, libraries)
        reasons = differing(wanted, ingredients_of(last))
        if self._settings.threads not in (None, last.machine.threads) and "settings" not in reasons:
            reasons.append("settings")  # The timings, and so the recommended file, depend on it.
        were_missing = {runtime.runner for runtime in last.runtimes if runtime.missing}
        here_now = {it.runner for it in self._settings.runtimes if not it.missing} if were_missing else set()
        if were_missing & here_now or can_run_now(last.verdicts):
            reasons.append("runtimes")
        if last.incomplete:
            reasons.append("incomplete")
        if self._checkpoint.fingerprints == last.fingerprints:
            lossy = (it for it in last.verdicts if it.released and VARIANTS[it.variant].lossy)
            self.kept = tuple(it.file for it in lossy if it.variant not in (self._settings.variants or ()))
        self.reasons = reasons or (["forced"] if self._settings.force else [])
        return self.reasons

    @property
    def _stands_if_unproven(self) -> bool:
        """A new release could not prove such a file either, and would recommend another in its place."""
        return bool(self.kept) and set(self.reasons) <= NOT_URGENT and not self._settings.force

    def _judged(self, manifest: Manifest, copy_into: Callable[[Path], object]) -> Judgment:
        """What today's gate finds of a release that an earlier one may have passed."""
        if judgment := known_judgment(manifest):
            return judgment
        exported = self._export()
        with scratch_folder() as copy:
            copy_into(copy)
            return judge_again(manifest, copy, exported, VerifySettings.of(self._settings))

    def _hold(self, live: Tree) -> Hold | None:
        from onnxship.publish.answers import Answers
        from onnxship.publish.holds import Holds

        if "held" in self._settings.allow:
            return None
        return next(
            Holds.at(live).against(self._wanted, lambda: Answers.of_export(self._export()), live), None
        )

    def _held(self, live: Tree, hold: Hold) -> ReleasePlan:
        from onnxship.publish.holds import explain_hold
        from onnxship.publish.mirror import mirror
        from onnxship.publish.tags import tagged

        if live.manifest is None:
            warning = f"{explain_hold(hold)} The folder has the held model."
            return self._only_in_folder(self.reasons, warning).model_copy(update={"held": True})
        if not mirror(live, self._settings.folder):
            raise OutsideFault(
                f"The files in {live.repo} are not those of its manifest, and this checkpoint is held. "
                f"Restore them with `onnxship rollback {live.repo} --to TAG`."
            )
        return self._stands("held", live.manifest, tagged(live, changed=False), explain_hold(hold))

    def _proposed_before(self, live: Tree, reasons: list[str]) -> ReleasePlan | None:
        """A closed pull request counts too: opening it again each night would overrule its reviewer."""
        from huggingface_hub.errors import RevisionNotFoundError

        from onnxship.hub.tree import Tree
        from onnxship.publish.mirror import download_release, mirror
        from onnxship.publish.pull_requests import find_pull_request, proposed

        title = commit_title(self._checkpoint.source, self._wanted, self._settings)
        if (found := find_pull_request(live.api, live.repo, title, "open", "draft", "closed")) is None:
            return None
        warning = f"This release is not live: its pull request is {found.status}."
        try:
            published = proposed(live.api, live.repo, found.num, changed=False)
        except RevisionNotFoundError:  # The Hub lets a closed one's files be deleted, to free their storage.
            return self._only_in_folder(reasons, warning)
        tree = Tree(live.api, live.repo, published.commit)
        if tree.manifest and mirror(tree, self._settings.folder):
            today = self._judged(tree.manifest, partial(download_release, tree))
            warnings = [warning, *_findings(today)]
            if today.faults or tree.manifest.incomplete:
                warnings.append("It should be built again: close its pull request, and pass --force.")
            return self._stands("unchanged", tree.manifest, published, *warnings)
        return None

    def _only_in_folder(self, reasons: list[str], warning: str) -> ReleasePlan:
        if verified := self.against_folder().standing:
            return self._stands("unchanged", verified.manifest, None, warning, *verified.warnings)
        return ReleasePlan(reasons=reasons, warnings=[warning])

    def _export(self) -> Export:
        if self._exported is None:
            raise _NeedsExport
        return self._exported

    def _stands(
        self,
        status: Literal["unchanged", "held"],
        manifest: Manifest,
        published: Published | None,
        *warnings: str,
    ) -> ReleasePlan:
        folder = self._settings.folder
        release = Release(
            status=status,
            folder=folder,
            recommended=folder / manifest.recommended,
            published=published,
            manifest=manifest,
            warnings=list(warnings),
        )
        return ReleasePlan(standing=release)
