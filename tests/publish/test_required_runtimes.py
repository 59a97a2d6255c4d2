"""A file that never ran in a runtime that its target requires is not published."""

import pytest

from onnxship.core.errors import BadInput, GateRefused
from onnxship.core.manifest import Runtime
from onnxship.publish.preflight import load_and_plan
from onnxship.publish.review import files_not_run
from onnxship.publish.step import publish_release
from support.steps import Steps

REPO = "acme/tiny-onnx"


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """No old runtime and no browser build is cached, and none can be fetched."""

    def unreachable(*_):
        raise BadInput("It could not be installed.")

    for module in ("old_runtime", "targets.web"):
        monkeypatch.setattr(f"onnxship.runtimes.{module}.cached_runtime", lambda name: tmp_path / name)
        monkeypatch.setattr(f"onnxship.runtimes.{module}.fetch_once", unreachable)


@pytest.mark.parametrize(
    ("options", "runtime"),
    [
        ({"target": "android"}, "Runtime 1.17"),
        ({"oldest_runtime": "1.19"}, "1.19"),
        ({"target": "web"}, "WASM"),
    ],
)
def test_the_run_stops_before_the_export(options, runtime, hub, graded, tmp_path):
    settings = Steps.of(graded.good, push=REPO, out=tmp_path / "out", **options).settings
    with pytest.raises(BadInput, match=f"(?s){runtime}.*--allow runtimes") as refusal:
        load_and_plan(settings)
    assert "WebGPU" not in str(refusal.value) and "ARM64" not in str(refusal.value) and hub.repos == {}


def test_the_upload_refuses_too_and_what_was_allowed_stands(hub, publish, graded):
    options = {"oldest_runtime": "1.19", "variants": "fp32"}
    folder = publish(graded.good, **options, push=None).folder
    steps = Steps.of(graded.good, **options, push=REPO)
    with pytest.raises(GateRefused, match=r"onnx/model\.onnx never ran in ONNX Runtime 1\.19"):
        publish_release(folder, steps.exported, steps.settings)
    assert not any(repo.commits for repo in hub.repos.values())

    assert "never ran" in publish(graded.good, **options, allow="runtimes").warnings[0]
    assert publish(graded.good, **options).status == "unchanged"


def test_an_advisory_runtime_stops_nothing(publish, graded):
    manifest = publish(graded.good).manifest
    manifest.runtimes.append(Runtime(runner="webgpu-4", name="WebGPU", missing="No browser.", required=False))
    assert list(files_not_run(manifest)) == []
