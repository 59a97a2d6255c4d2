"""The runners on emulated CPUs."""

import platform
import shutil

import pytest
import transformers
from onnxruntime.quantization import quantize_dynamic

from onnxship.compare.comparison import compare
from onnxship.core.errors import BadInput
from onnxship.core.machine import describe_machine
from onnxship.publish.recheck import recheck
from onnxship.quantize.recipes import rounding
from onnxship.quantize.search import rungs
from support.foreign import export_text_model
from support.nights import night, onnxship
from support.steps import Steps

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="no qemu"),
]
needs_vnni = pytest.mark.skipif(
    not any("vnni" in feature for feature in describe_machine(1).features), reason="it saturates here too"
)


@needs_vnni
def test_a_file_that_saturates_passes_here_and_is_caught_on_avx2(tiny, monkeypatch, tmp_path):
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path / "sound"))  # The keys know of no patch.
    monkeypatch.setattr(rungs, "int8_rungs", lambda *_: [rungs.Rung(rungs.INT8[0])])
    sound = Steps.of(tiny("tagger"), runner="avx2").verified.verdicts
    assert all(it.released and it.runtimes["avx2"].outcome == it.outcome for it in sound)

    monkeypatch.setattr(rounding, "pair_scales", lambda rows: rounding.row_scales(rows, 127))
    monkeypatch.setattr(rounding, "PAIR_LIMIT", 254)
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path / "saturating"))
    int8 = Steps.of(tiny("tagger"), runner="avx2").verdict("int8")

    assert int8.runtimes["onnxruntime"].outcome == "passed" and not int8.released
    assert int8.reason.startswith("in x86 without VNNI, relative_error")


@needs_vnni
def test_compare_tells_which_of_another_tools_files_saturates(tiny, tmp_path):
    model = transformers.AutoModelForTokenClassification.from_pretrained(tiny("tagger"))
    plain, files = export_text_model(model, tmp_path / "model.onnx", "logits"), []
    for name in ("reduced", "full"):
        files.append(tmp_path / f"{name}.onnx")
        quantize_dynamic(plain, files[-1], per_channel=True, reduce_range=name == "reduced")

    steps = Steps.of(tiny("tagger"), runner="avx2", threads=1, budget={"agreement": 0.8})
    _, reduced, full = compare(steps.settings, files).verdicts

    assert reduced.runtimes["avx2"].outcome == "passed", reduced.reason
    assert full.runtimes["onnxruntime"].outcome == "passed" and full.failed_in("avx2") and not full.passed


def test_without_qemu_a_named_runner_stops_the_run_before_the_export(tiny, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInput, match="apt-get install qemu-user"):
        Steps.of(tiny("tagger"), runner="avx2").checkpoint  # noqa: B018


@pytest.mark.skipif(not shutil.which("micromamba"), reason="no micromamba")
def test_android_uses_arm64_once_it_is_set_up(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path / "home"))
    options = {"target": "android", "max_length": 24, "out": tmp_path / "out"}
    options |= {"variants": "fp32,int8,q4", "budget": {"agreement": 0.8}}
    assert "ARM64" not in onnxship("setup", "android").stdout
    before = night(tiny("tagger"), **options)
    assert {it.runtimes["arm64"].outcome for it in before.manifest.verdicts} == {"not run"}
    assert "onnxship setup arm64" in (before.folder / "README.md").read_text()

    assert "ARM64 is ready" in onnxship("setup", "arm64").stdout
    after = night(tiny("tagger"), **options)

    assert after.reasons == ["runtimes"] and after.manifest.runtimes[-1].required
    assert {it.runtimes["arm64"].outcome for it in after.manifest.verdicts} == {"passed"}
    assert "passed (spot check)" in (after.folder / "README.md").read_text().replace("\\", "")
    assert night(tiny("tagger"), **options).status == "unchanged"
    assert "in ARM64" in recheck(str(after.folder), None, ["arm64"])
