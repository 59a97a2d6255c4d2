"""Decide, by content, whether there is anything to build and to publish. That seldom takes an export."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from onnxship.checkpoint.record import Checkpoint
from onnxship.core import progress
from onnxship.core.errors import OutsideFault
from onnxship.core.integrity import altered_files, read_manifest
from onnxship.core.manifest import README, Manifest
from onnxship.core.store import library_versions, scratch_folder
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.hub.published import nothing_live
from onnxship.hub.readme import decode_readme, read_readme
from onnxship.publish.answers import Answers
from onnxship.publish.ingredients import ingredients
from onnxship.publish.mirror import mirror
from onnxship.publish.reasons import NOT_URGENT, reasons_to_build
from onnxship.publish.step import commit_title
from onnxship.release.result import Release, Status
from onnxship.settings import Settings
from onnxship.verify.again import Judgment, judge_again, known_judgment
from onnxship.verify.record import VerifySettings

if TYPE_CHECKING:
    from onnxship.publish.revision import Revision

Copy = Callable[[Path], object]
"""Puts a release into an empty folder."""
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
        return plan
    # What would stop the release after the export is refused before it.
    read_readme(settings.folder)
    if plan.publish:
        from onnxship.publish.required_runtimes import check_runtimes

        check_runtimes(settings)
    return plan


class _NeedsExport(Exception):
    """The plan depends on PyTorch's answers."""


class _Planner:
    """Only a run with a repo imports the Hub's client, which is slow to load."""

    def __init__(self, checkpoint: Checkpoint, exported: Export | None, settings: Settings) -> None:
        self._checkpoint, self._exported, self._settings = checkpoint, exported, settings
        self._wanted = ingredients(checkpoint.source, checkpoint.fingerprints, library_versions())
        self.reasons: list[str] = []
        self.live = ""
        self.kept: tuple[str, ...] = ()

    def against_folder(self) -> ReleasePlan:
        folder = self._settings.folder
        self._compare_with(last := read_manifest(folder))
        if last is None:
            return ReleasePlan(reasons=self.reasons)
        copy_into = partial(shutil.copytree, folder, dirs_exist_ok=True)
        return self._against(last, lambda: not altered_files(folder, last), copy_into)

    def against_repo(self, name: str) -> ReleasePlan:
        from onnxship.hub.access import cannot_write, find_repo
        from onnxship.hub.client import hub_api
        from onnxship.hub.faults import translated_errors
        from onnxship.publish.revision import Revision

        progress.report(f"comparing with {name}")
        with translated_errors(f"compare with {name}", denied=cannot_write(name)):
            if (repo := find_repo(api := hub_api(), name)) is None:
                self.live = nothing_live(name)
                return ReleasePlan(reasons=["new"], publish=True)
            live = Revision(api, name, repo.sha)
            self.live = live.describe_as_live()
            if (plan := self._against_live(live)).publish:
                decode_readme(live.read(README), name)
            return plan

    def _against_live(self, live: Revision) -> ReleasePlan:
        settings = self._settings
        self._compare_with(live.manifest)
        plan = ReleasePlan(reasons=self.reasons)
        upgraded = self.reasons == ["libraries"] and not (settings.publish_upgrades or settings.force)
        if live.manifest:
            into_folder = partial(mirror, live, settings.folder)
            copy_into = partial(live.download_release, near=settings.folder)
            plan = self._against(live.manifest, into_folder, copy_into, judge_anyway=upgraded)
        if plan.standing:
            plan.standing.published = live.tagged(changed=False)
            return plan
        if held := self._held(live):
            return held
        if upgraded and plan.reasons != ["gate"]:
            return self._only_in_folder(plan.reasons, UPGRADE_ALONE)
        waiting = settings.pull_request and not settings.force and self._proposed_before(live, plan.reasons)
        return waiting or plan.model_copy(update={"publish": True})

    def _compare_with(self, last: Manifest | None) -> None:
        self.reasons = reasons_to_build(last, self._checkpoint, self._settings)
        if last and self._checkpoint.fingerprints == last.fingerprints:
            lossy = (it for it in last.verdicts if it.released and VARIANTS[it.variant].lossy)
            self.kept = tuple(it.file for it in lossy if it.variant not in (self._settings.variants or ()))

    def _against(
        self, last: Manifest, is_in_folder: Callable[[], bool], copy_into: Copy, *, judge_anyway: bool = False
    ) -> ReleasePlan:
        """Whether the last release stands. `is_in_folder` may first have to bring it there."""
        reasons = self.reasons
        # A new release could not prove an unproven file either, and would recommend another in its place.
        may_stand = bool(self.kept) and set(reasons) <= NOT_URGENT and not self._settings.force
        if reasons and not (may_stand or judge_anyway):
            return ReleasePlan(reasons=reasons)
        if not reasons and not is_in_folder():
            return ReleasePlan(reasons=["damaged"])
        today = self._judged(last, copy_into)
        if today.faults:
            return ReleasePlan(reasons=["gate"], warnings=_findings(today))
        if reasons and not (today.unproven and is_in_folder()):
            return ReleasePlan(reasons=reasons)
        return self._stands(last, warnings=_findings(today))

    def _judged(self, manifest: Manifest, copy_into: Copy) -> Judgment:
        """What today's gate finds of a release that an earlier one may have passed."""
        if judgment := known_judgment(manifest):
            return judgment
        exported = self._export()
        with scratch_folder() as copy:
            copy_into(copy)
            if damaged := altered_files(copy, manifest):  # A judgment would be remembered for the true files.
                return Judgment(faults=[f"{damaged[0]} is damaged"])
            return judge_again(manifest, copy, exported, VerifySettings.of(self._settings))

    def _held(self, live: Revision) -> ReleasePlan | None:
        from onnxship.publish.holds import Holds

        if "held" in self._settings.allow:
            return None
        holds = Holds.at(live).against(self._wanted, lambda: Answers.of_export(self._export()), live)
        if (hold := next(holds, None)) is None:
            return None
        if live.manifest is None:
            warning = f"{hold.explanation} The folder has the held model."
            return self._only_in_folder(self.reasons, warning).model_copy(update={"held": True})
        if not mirror(live, self._settings.folder):
            raise OutsideFault(
                f"The files in {live.repo} are not those of its manifest, and this checkpoint is held. "
                f"Restore them with `onnxship rollback {live.repo} --to TAG`."
            )
        return self._stands(
            live.manifest, "held", published=live.tagged(changed=False), warnings=[hold.explanation]
        )

    def _proposed_before(self, live: Revision, reasons: list[str]) -> ReleasePlan | None:
        """A closed pull request counts too: opening it again each night would overrule its reviewer."""
        from huggingface_hub.errors import RevisionNotFoundError

        from onnxship.publish.pull_requests import find_pull_request, proposed

        title = commit_title(self._checkpoint.source, self._wanted, self._settings)
        if (found := find_pull_request(live, title, "open", "draft", "closed")) is None:
            return None
        warning = f"This release is not live: its pull request is {found.status}."
        try:
            published = proposed(live, found.num, changed=False)
        except RevisionNotFoundError:  # The Hub lets a closed one's files be deleted, to free their storage.
            return self._only_in_folder(reasons, warning)
        tree = live.at(published.commit)
        if not (tree.manifest and mirror(tree, self._settings.folder)):
            return None
        today = self._judged(tree.manifest, partial(tree.download_release, near=self._settings.folder))
        warnings = [warning, *_findings(today)]
        if today.faults or tree.manifest.incomplete:
            warnings.append("It should be built again: close its pull request, and pass --force.")
        return self._stands(tree.manifest, published=published, warnings=warnings)

    def _only_in_folder(self, reasons: list[str], warning: str) -> ReleasePlan:
        if verified := self.against_folder().standing:
            return self._stands(verified.manifest, warnings=[warning, *verified.warnings])
        return ReleasePlan(reasons=reasons, warnings=[warning])

    def _export(self) -> Export:
        if self._exported is None:
            raise _NeedsExport
        return self._exported

    def _stands(self, manifest: Manifest, status: Status = "unchanged", **fields: object) -> ReleasePlan:
        return ReleasePlan(standing=Release.of(manifest, self._settings.folder, status, **fields))


def _findings(today: Judgment) -> list[str]:
    return [
        *(f"Today's gate refuses the last release: {fault}." for fault in today.faults),
        *(
            f"{file} is within every limit, but unproven by today's gate. It stays until the model changes. "
            "To keep it then, pass more real rows in --data, or name it in --variants."
            for file in today.unproven
        ),
    ]
