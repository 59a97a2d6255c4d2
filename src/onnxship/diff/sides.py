"""The two releases of a diff, as the user names them: `DIR`, `DESTINATION` or `DESTINATION@RELEASE`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from onnxship.core import progress
from onnxship.core.errors import BadInput, OutsideFault
from onnxship.core.integrity import altered_files, read_manifest
from onnxship.core.manifest import MANIFEST, Manifest
from onnxship.core.paths import expanded
from onnxship.publish.destinations import open_destination
from onnxship.publish.history import no_release, revision_named
from onnxship.publish.identity import files_in, labels_in
from onnxship.settings.destination import MLFLOW_MODEL, POINTER, parse_destination

AT_A_RELEASE = re.compile(r"(.+)@([^@/:]+|refs/pr/\d+)")


@dataclass(frozen=True)
class OpenRelease:
    name: str
    manifest: Manifest
    labels: list[str]
    fetch: Callable[[Path], Path]
    """Gives a folder in which the recommended files run. It may fill the one that it is given."""
    altered: tuple[str, ...] = ()
    """The files of a local folder that are not those of its manifest."""


def open_release(given: str) -> OpenRelease:
    given = given.strip()
    folder = expanded(given).resolve()  # The link `current` may move meanwhile.
    if folder.exists() and not (folder / POINTER).exists():
        if (manifest := read_manifest(folder)) is None:
            raise BadInput(f"{given} has no readable {MANIFEST}. Give the folder that `onnxship run` wrote.")
        altered = tuple(altered_files(folder, manifest))
        return OpenRelease(given, manifest, labels_in(files_in(folder)), lambda _: folder, altered)
    place, release = (given, None) if folder.exists() else _place_and_release(given)
    place = parse_destination(expanded(place) if expanded(place).exists() else place)
    with open_destination(place) as destination:
        revision = revision_named(destination, release)
        if revision.manifest is None or revision.version is None:
            raise no_release(place, release)
        fetch = partial(_download, place, revision.version)
        return OpenRelease(f"{place}@{revision.tag}", revision.manifest, labels_in(revision.read), fetch)


def _place_and_release(given: str) -> tuple[str, str | None]:
    """A password also ends in @, and in MLflow `@live` is part of the model's name."""
    named = AT_A_RELEASE.fullmatch(given)
    if named is None or re.search("//[^/]*:", named[1]) or MLFLOW_MODEL.fullmatch(given):
        return given, None
    return named[1], named[2]


def _download(place: str, version: str, folder: Path) -> Path:
    with open_destination(place) as destination:
        revision = destination.at(version)
        manifest = revision.manifest
        assert manifest
        graphs = {*manifest.copies, *(verdict.file for verdict in manifest.every_verdict)}
        unused = graphs - set(manifest.recommended_files)
        wanted = {name: it for name, it in manifest.files.items() if name.removesuffix("_data") not in unused}
        for name in progress.track(list(wanted), f"downloading from {place}"):
            revision.download(name, folder)
    if altered := altered_files(folder, manifest.model_copy(update={"files": wanted})):
        raise OutsideFault(
            f"{altered[0]} in {place} is not that of its manifest. `onnxship verify` says more."
        )
    return folder
