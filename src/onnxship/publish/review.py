"""The last look before a commit: would this release hurt those who use the live one?"""

from dataclasses import dataclass, field
from pathlib import Path

from onnxship.core.errors import GateRefused
from onnxship.core.integrity import read_manifest
from onnxship.core.store import scratch_folder
from onnxship.export.record import Export
from onnxship.hub.tree import Content
from onnxship.publish.answers import Answers
from onnxship.publish.comparison import Change, NewRelease, compare_files, compare_records
from onnxship.publish.holds import Holds
from onnxship.publish.ingredients import ingredients_of
from onnxship.publish.live_model import LiveModel
from onnxship.publish.required_runtimes import files_not_run
from onnxship.publish.revision import Revision
from onnxship.publish.trial import Trial
from onnxship.settings import Settings


@dataclass(frozen=True)
class Review:
    warnings: list[str] = field(default_factory=list)
    """The changes that the user allowed."""
    files: dict[str, Content] = field(default_factory=dict)
    """What the commit must change beside the release."""


def review_release(folder: Path, exported: Export, settings: Settings, live: Revision) -> Review:
    """Raises `GateRefused` for a change that `settings` does not allow."""
    manifest = read_manifest(folder)
    assert manifest
    new, holds, files = NewRelease(folder, manifest), Holds.at(live), {}
    if met := list(holds.against(ingredients_of(manifest), lambda: Answers.of(new.read), live)):
        if "held" not in settings.allow:
            raise GateRefused(f"{met[0].explanation} Nothing was replaced or published.")
        files = holds.without(met).file

    changes = _changes(live, new, exported, settings)
    if blocking := [change for change in changes if change.kind not in settings.allow]:
        kinds = ",".join(dict.fromkeys([*settings.allow, *(change.kind for change in blocking)]))
        listed = "".join(f"- {change.text} {change.cause}".rstrip() + "\n" for change in blocking)
        raise GateRefused(
            f"This release could break those who use {live.repo}:\n{listed}"
            f"If that is intended, pass --allow {kinds}. Nothing was replaced or published."
        )
    return Review([change.text for change in changes], files)


def _changes(live: Revision, new: NewRelease, exported: Export, settings: Settings) -> list[Change]:
    with scratch_folder() as scratch:
        model = LiveModel(live, new, exported.pipeline, settings, scratch)
        return [
            *files_not_run(new.manifest),
            *(compare_records(live.manifest, new.manifest) if live.manifest else ()),
            *compare_files(live, new, exported.user_files.folder),
            *model.edits_by_hand(),
            *model.foreign_interfaces(),
            *Trial(model, exported, settings).changes(),
        ]
