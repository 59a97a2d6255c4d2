"""Decide, by content, whether there is anything to build and to publish. That seldom takes an export."""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from onnxship.checkpoint.record import Checkpoint
from onnxship.core import progress
from onnxship.core.errors import BadInput, OutsideFault
from onnxship.core.integrity import altered_files, fixed_files, read_manifest, same_release
from onnxship.core.manifest import README, Manifest
from onnxship.core.store import library_versions, scratch_folder
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.hub.readme import carry_over, decode_readme, read_readme
from onnxship.publish.destination import Destination
from onnxship.publish.destinations import open_destination
from onnxship.publish.identity import Answers, commit_title, differing, ingredients, ingredients_of
from onnxship.publish.revision import Revision
from onnxship.quantize.recipe_file import asks_for_other_files
from onnxship.release.folder import replacing
from onnxship.release.result import Published, Release
from onnxship.settings import Settings
from onnxship.verify.again import Judgment, judge_again, known_judgment
from onnxship.verify.oldest import can_run_now
from onnxship.verify.record import VerifySettings
from onnxship.wrap.step import faults_today

NOT_URGENT = {"libraries", "runtimes", "incomplete"}
"""The reasons to build that find nothing wrong with the last release's files."""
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
    """Whether a rollback took this model down. If that was to another tool's files, the folder gets it."""
    kept: tuple[str, ...] = ()
    """The last release's lossy files, if it was made of the same model, data and settings."""
    live: str = ""
    """What was live at the destination when the plan was made, as a sentence."""
    previous: Manifest | None = None
    """The live release or, without a destination, that in the folder."""

    def explain(self, release: Release, published: Published | None) -> Release:
        """The release with where it went, why it was built and, unless it is the live one, with what is."""
        warnings = [*self.warnings, *(published.warnings if published else ())]
        if self.live and (published is None or published.pull_request):
            warnings.append(self.live)
        status = "released" if published and published.changed else release.status
        outcome = {"status": "held"} if self.held else {"status": status, "reasons": self.reasons}
        found = {"published": published, "warnings": warnings, "previous": self.previous}
        return release.model_copy(update={**outcome, **found})


def make_plan(checkpoint: Checkpoint, exported: Export | None, settings: Settings) -> ReleasePlan:
    """With a destination, that is the record: a folder that lacks the live release gets it by download."""
    planner = _Planner(checkpoint, exported, settings)
    try:
        plan = planner.against_destination(settings.push) if settings.push else planner.against_folder()
    except _NeedsExport:
        return ReleasePlan(reasons=planner.reasons, needs_export=True, live=planner.live)
    plan.live, plan.kept, plan.previous = planner.live, planner.kept, planner.previous
    if plan.standing:
        plan.standing = plan.explain(plan.standing, plan.standing.published)
        return plan
    # What would stop the release after the export is refused before it.
    read_readme(settings.folder)
    if plan.publish:
        _check_runtimes(settings)
    return plan


class _NeedsExport(Exception):
    """The plan depends on PyTorch's answers."""


class _Damaged(Exception):
    """A download is not the release of its manifest, so the folder is left as it was."""


class _Planner:
    def __init__(self, checkpoint: Checkpoint, exported: Export | None, settings: Settings) -> None:
        self._checkpoint, self._exported, self._settings = checkpoint, exported, settings
        self._wanted = ingredients(checkpoint.source, checkpoint.fingerprints, library_versions())
        self.reasons: list[str] = []
        self.live = ""
        self.previous: Manifest | None = None
        self.kept: tuple[str, ...] = ()

    def against_folder(self) -> ReleasePlan:
        return self._against(read_manifest(self._settings.folder), None)

    def against_destination(self, name: str) -> ReleasePlan:
        progress.report(f"comparing with {name}")
        with open_destination(name, "compare with") as destination:
            self.live = destination.live.describe_as_live()
            if destination.live.version is None:
                return ReleasePlan(reasons=["new"], publish=True)
            if (plan := self._against_live(destination)).publish and self._settings.hub_repo:
                decode_readme(destination.live.read(README), name)
            return plan

    def _against_live(self, destination: Destination) -> ReleasePlan:
        settings = self._settings
        if (plan := self._against(destination.live.manifest, destination)).standing:
            return plan
        if held := self._held(destination):
            return held.model_copy(update={"held": True})
        if self._is_upgrade_alone(plan.reasons):
            return self._only_in_folder(plan.reasons, UPGRADE_ALONE)
        may_wait = settings.pull_request and not settings.force
        waiting = self._proposed_before(destination, plan.reasons) if may_wait else None
        return waiting or plan.model_copy(update={"publish": True})

    def _against(self, last: Manifest | None, destination: Destination | None) -> ReleasePlan:
        """Whether the last release stands. It is the destination's live one, or else lies in the folder."""
        settings, stored = self._settings, destination.live if destination else None
        self.previous = self.previous or last
        self.reasons = reasons = reasons_to_build(last, self._checkpoint, settings)
        if last and self._checkpoint.fingerprints == last.fingerprints:
            lossy = (it for it in last.verdicts if it.released and VARIANTS[it.variant].lossy)
            self.kept = tuple(it.file for it in lossy if it.variant not in (settings.variants or ()))
        # A new release could not prove an unproven file either, and would recommend another in its place.
        may_stand = bool(self.kept) and set(reasons) <= NOT_URGENT and not settings.force
        stays_live = stored and self._is_upgrade_alone(reasons)
        if last is None or (reasons and not (may_stand or stays_live)):
            return ReleasePlan(reasons=reasons)
        if not reasons and not self._is_in_folder(last, stored):
            return ReleasePlan(reasons=["damaged"])
        today = self._judged(last, stored)
        if today.faults:
            return ReleasePlan(reasons=["gate"], warnings=_findings(today))
        if reasons and not (today.unproven and self._is_in_folder(last, stored)):
            return ReleasePlan(reasons=reasons)
        return self._stands(last, _findings(today), destination.confirm() if destination else None)

    def _is_upgrade_alone(self, reasons: list[str]) -> bool:
        return reasons == ["libraries"] and not (self._settings.publish_upgrades or self._settings.force)

    def _is_in_folder(self, manifest: Manifest, stored: Revision | None) -> bool:
        """Whether the folder has the whole release, once it was fetched from `stored` if there is one."""
        folder = self._settings.folder
        return _mirror(stored, folder) if stored else not altered_files(folder, manifest)

    def _judged(self, manifest: Manifest, stored: Revision | None) -> Judgment:
        """What today's gate finds of a release that an earlier one may have passed."""
        if judgment := known_judgment(manifest):
            return judgment
        exported = self._export()
        with scratch_folder() as copy:
            if stored:
                stored.download_release(copy, near=self._settings.folder)
            else:
                shutil.copytree(self._settings.folder, copy, dirs_exist_ok=True)
            if damaged := altered_files(copy, manifest):  # A judgment would be remembered for the true files.
                return Judgment(faults=[f"{damaged[0]} is damaged"])
            of_raw_input = partial(faults_today, manifest, copy, self._checkpoint, exported, self._settings)
            return judge_again(manifest, copy, exported, VerifySettings.of(self._settings), of_raw_input)

    def _held(self, destination: Destination) -> ReleasePlan | None:
        if "held" in self._settings.allow:
            return None
        live = destination.live
        holds = destination.holds.against(
            self._wanted, lambda: Answers.of_export(self._export()), live, destination.named
        )
        if (hold := next(holds, None)) is None:
            return None
        if live.manifest is None:
            return self._only_in_folder(self.reasons, f"{hold.explanation} The folder has the held model.")
        if not _mirror(live, self._settings.folder):
            raise OutsideFault(
                f"The files in {live.place} are not those of its manifest, and this checkpoint is held. "
                f"Restore them with `onnxship rollback {live.place} --to TAG`."
            )
        return self._stands(live.manifest, [hold.explanation], destination.confirm())

    def _proposed_before(self, repo: Destination, reasons: list[str]) -> ReleasePlan | None:
        """A closed pull request counts too: opening it again each night would overrule its reviewer."""
        from onnxship.publish.destinations.hub import HubRepo

        assert isinstance(repo, HubRepo)
        title = commit_title(self._checkpoint.source, self._wanted, self._settings)
        if (found := repo.find_pull_request(title, "open", "draft", "closed")) is None:
            return None
        warning = f"As of this run, this release was not live: its pull request was {found.status}."
        if (stored := repo.named(f"refs/pr/{found.num}")) is None:
            # The Hub lets a closed one's files be deleted, to free their storage.
            return self._only_in_folder(reasons, warning)
        if not (stored.manifest and _mirror(stored, self._settings.folder)):
            return None
        today = self._judged(stored.manifest, stored)
        warnings = [warning, *_findings(today)]
        if today.faults or stored.manifest.incomplete:
            warnings.append("It should be built again: close its pull request, and pass --force.")
        return self._stands(stored.manifest, warnings, repo.proposed(stored, found.num, changed=False))

    def _only_in_folder(self, reasons: list[str], warning: str) -> ReleasePlan:
        if (plan := self.against_folder()).standing:
            return plan.model_copy(update={"warnings": [warning, *plan.warnings]})
        return ReleasePlan(reasons=reasons, warnings=[warning])

    def _export(self) -> Export:
        if self._exported is None:
            raise _NeedsExport
        return self._exported

    def _stands(self, manifest: Manifest, warnings: list[str], published: Published | None) -> ReleasePlan:
        standing = Release.of(manifest, self._settings.folder, "unchanged", published=published)
        return ReleasePlan(standing=standing, warnings=warnings)


def reasons_to_build(last: Manifest | None, checkpoint: Checkpoint, settings: Settings) -> list[str]:
    if last is None:
        return ["new"]
    # A library that the last release did not record is no reason to rebuild, only to judge again.
    libraries = {name: library_versions().get(name, "") for name in last.libraries}
    wanted = ingredients(checkpoint.source, checkpoint.fingerprints, libraries)
    reasons = differing(wanted, ingredients_of(last))
    if settings.threads not in (None, last.machine.threads) and "settings" not in reasons:
        reasons.append("settings")  # The timings, and so the recommended file, depend on it.
    if asks_for_other_files(settings, last) and "settings" not in reasons:
        reasons.append("settings")
    were_missing = {runtime.runner for runtime in last.runtimes if runtime.missing}
    here_now = {it.runner for it in settings.runtimes if not it.missing} if were_missing else set()
    if were_missing & here_now or can_run_now(last.every_verdict):
        reasons.append("runtimes")
    if last.incomplete:
        reasons.append("incomplete")
    return reasons or (["forced"] if settings.force else [])


def _check_runtimes(settings: Settings) -> None:
    """Refuse to publish from a machine that lacks a runtime that the target requires."""
    missing = [runtime for runtime in settings.runtimes if runtime.required and runtime.missing]
    if missing and "runtimes" not in settings.allow:
        listed = "".join(f"- {runtime.missing}\n" for runtime in missing)
        raise BadInput(
            f"Files are published only after they ran in {' and '.join(it.name for it in missing)}, "
            f"which cannot run here:\n{listed}To publish them untested, pass --allow "
            f"{','.join([*settings.allow, 'runtimes'])}. Without --push, they are released as not run there."
        )


def _mirror(stored: Revision, folder: Path) -> bool:
    """Make `folder` hold the release at `stored`. False if the stored files are not those of its manifest."""
    manifest, local = stored.manifest, read_manifest(folder)
    assert manifest
    if local and same_release(local, manifest) and not altered_files(folder, local):
        return all(stored.has(name, sha256, folder) for name, sha256 in fixed_files(local).items())
    with suppress(_Damaged), replacing(folder) as staging:
        stored.download_release(staging, near=folder)
        if altered_files(staging, manifest):
            raise _Damaged
        if (existing := read_readme(folder)) is not None:
            readme = staging / README
            readme.write_bytes(carry_over(existing.encode(), readme.read_bytes() if readme.exists() else b""))
        return True
    return False


def _findings(today: Judgment) -> list[str]:
    return [
        *(f"Today's gate refuses the last release: {fault}." for fault in today.faults),
        *(
            f"{file} is within every limit, but unproven by today's gate. It stays until the model changes. "
            "To keep it then, pass more real rows in --data, or name it in --variants."
            for file in today.unproven
        ),
    ]
