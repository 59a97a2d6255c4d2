"""Histories of releases, made of a stored manifest with other figures. Their ONNX files are no models."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from onnxship.core.hashing import hash_folder
from onnxship.core.manifest import MANIFEST, README, REPORT, Manifest
from onnxship.publish.destination import Upload
from onnxship.publish.destinations import open_destination
from onnxship.publish.rollback import choose_release, restore_release
from onnxship.release.sentences import recommended

STORED = Path(__file__).parents[1] / "promises/33c4786/formats/onnxship-labelled.json"
FIRST_DAY = datetime(2026, 1, 1, 2, tzinfo=UTC)


def manifest_of(
    day, *, accuracy=0.9, agreement=0.99, ms=10, megabytes=68, rows="dev", cpu="EPYC", base=STORED
):
    manifest = Manifest.model_validate_json(base.read_bytes())
    manifest.created, manifest.machine.cpu = FIRST_DAY + timedelta(days=day), cpu
    manifest.source.fingerprint = manifest.fingerprints["weights"] = f"{day:012x}"
    manifest.evidence.fingerprint = manifest.fingerprints["data"] = rows
    manifest.recommended = manifest.graphs[0].recommended = manifest.verdicts[1].file
    verdict = recommended(manifest.graphs[0])
    verdict.timing.p50_ms, verdict.size_bytes = ms, int(megabytes * 1e6)
    verdict.figures[0].value = agreement
    next(figure for figure in verdict.figures if figure.reference is not None).value = accuracy
    return manifest


def write_release(folder, manifest, labels=("negative", "positive"), report="The publisher's own report"):
    files = {
        verdict.file: f"{verdict.file} of {manifest.source.fingerprint}" for verdict in manifest.verdicts
    }
    files |= {
        README: "A model\n",
        REPORT: report,
        "config.json": json.dumps({"id2label": dict(enumerate(labels))}),
    }
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).unlink(missing_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    manifest.files = hash_folder(folder)
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2))
    return folder


def put(place, manifest, **files):
    """Make it the live release, with no comparison. Gives its name."""
    with TemporaryDirectory() as scratch, open_destination(place, "publish to") as destination:
        destination.prepare()
        upload = Upload.of(write_release(Path(scratch), manifest, **files), "Release")
        return destination.put(upload, destination.holds, []).tag


def roll_back(place):
    return restore_release(place, choose_release(place, None)).tag


def catalog_of(folder, **places):
    """Each model pushes to its place, or nowhere if that is None."""
    models = {name: {"source": f"./checkpoints/{name}", "push": place} for name, place in places.items()}
    (folder / "models.yaml").write_text(yaml.safe_dump({"models": models}, sort_keys=False))
    return folder / "models.yaml"
