"""The last look before a commit: would this release hurt those who use the live one?"""

from dataclasses import dataclass, field
from pathlib import Path

from onnxship.core.errors import GateRefused
from onnxship.core.integrity import read_manifest
from onnxship.core.manifest import MANIFEST
from onnxship.hub.tree import Content, Tree
from onnxship.publish.answers import Answers
from onnxship.publish.comparison import Side, compare
from onnxship.publish.holds import Holds, explain_hold
from onnxship.publish.ingredients import ingredients_of
from onnxship.settings import Settings


@dataclass(frozen=True)
class Review:
    warnings: list[str] = field(default_factory=list)
    files: dict[str, Content] = field(default_factory=dict)
    """What the commit must change beside the release."""


def review_release(folder: Path, settings: Settings, live: Tree) -> Review:
    """Raises `GateRefused` for a change that `settings` does not allow."""
    manifest = read_manifest(folder)
    assert manifest

    def read(name: str) -> bytes | None:
        return (folder / name).read_bytes() if name in manifest.files else None

    holds, files = Holds.at(live), {}
    if met := list(holds.against(ingredients_of(manifest), lambda: Answers.of(read), live)):
        if "held" not in settings.allow:
            raise GateRefused(f"{explain_hold(met[0])} Nothing was replaced or published.")
        files = holds.without(met).file
    if live.manifest is None:
        unread = f"The repo's {MANIFEST} could not be read, so nothing was compared with the live release."
        return Review([unread] if MANIFEST in live.files else [], files)

    changes = compare(Side(live.manifest, live.read), Side(manifest, read), settings.budget)
    if blocking := [change for change in changes if change.kind and change.kind not in settings.allow]:
        kinds = ",".join(dict.fromkeys([*settings.allow, *(str(change.kind) for change in blocking)]))
        listed = "".join(f"- {change.text}\n" for change in blocking)
        raise GateRefused(
            f"This release could break those who use the one in {live.repo}:\n{listed}"
            f"If that is intended, pass --allow {kinds}. Nothing was replaced or published."
        )
    return Review([change.text for change in changes], files)
