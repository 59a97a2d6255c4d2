"""What users have stored must open in every later release. Never edit the files in formats/: add new ones."""

import json

import pytest
from promises.released import FOLDER, keeps

from onnxship.core.manifest import Manifest
from onnxship.release.pages import html_report
from onnxship.verify.vectors import Vectors

MANIFESTS = sorted(FOLDER.glob("**/formats/onnxship-*.json"))
VECTORS = sorted(FOLDER.glob("**/formats/test_vectors-*.json"))


def short(path):
    return path.relative_to(FOLDER).as_posix()


@pytest.mark.parametrize("path", MANIFESTS + VECTORS, ids=short)
def test_a_stored_file_opens_whole(path):
    kind, text = Manifest if path in MANIFESTS else Vectors, path.read_text()
    assert keeps(kind.model_validate_json(text).model_dump(mode="json"), json.loads(text))


@pytest.mark.parametrize("path", MANIFESTS, ids=short)
def test_a_stored_manifest_can_be_shown(path):
    report = html_report(Manifest.model_validate_json(path.read_text()))
    files = [name for name in json.loads(path.read_text())["files"] if name.endswith(".onnx")]
    assert files and all(name.removeprefix("onnx/") in report for name in files)
