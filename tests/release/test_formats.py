"""What users have stored must open in every later release. Never edit the files in formats/: add new ones."""

import json
from pathlib import Path

import pytest

from onnxship.core.manifest import Manifest
from onnxship.release.pages import html_report
from onnxship.verify.vectors import Vectors

FORMATS = Path(__file__).with_name("formats")


def holds(read, stored):
    """Whether every stored value is still there. Later formats may have more."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@pytest.mark.parametrize(("kind", "name"), [(Manifest, "onnxship-1.json"), (Vectors, "test_vectors-1.json")])
def test_a_stored_file_opens_whole(kind, name):
    text = (FORMATS / name).read_text()
    assert holds(kind.model_validate_json(text).model_dump(mode="json"), json.loads(text))


def test_a_stored_manifest_can_be_shown():
    manifest = Manifest.model_validate_json((FORMATS / "onnxship-1.json").read_text())
    assert "model_quantized.onnx" in html_report(manifest)
