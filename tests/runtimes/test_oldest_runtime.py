"""Each file states the oldest ONNX Runtime that it needs, and a default run tries it there."""

import shutil
import socket
import time
from dataclasses import dataclass, replace

import onnx
import pytest

from onnxship.core.errors import GateRefused
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.verify import oldest
from onnxship.verify.again import judge_again
from onnxship.verify.record import VerifySettings
from onnxship.verify.verifier import Verifier
from support.nights import night
from support.steps import Steps

pytestmark = pytest.mark.usefixtures("counted_time")


@pytest.fixture
def steps(tiny, tmp_path, monkeypatch, request):
    """With a verdict of its own, since the store does not know what the test does to the old releases."""
    monkeypatch.delenv(oldest.SKIP_VARIABLE)
    return Steps.of(tiny("sentence_encoder"), metadata={"test": request.node.name}, out=tmp_path / "out")


def stated(verdicts):
    return [(it.oldest_runtime.release, it.oldest_runtime.outcome) for it in verdicts]


def test_a_default_file_is_tried_on_its_oldest_runtime_and_a_faulty_one_refuses_it(steps):
    release = steps.release(int8=5)

    assert "fused attention" in release.manifest.verdicts[1].recipe.passes
    assert stated(release.manifest.verdicts) == [("1.17", "passed"), ("1.23", "passed")]
    card = (release.folder / "README.md").read_text().replace("\\", "")
    assert "| model.onnx | passed | 1.17: passed |" in card
    assert "onnx/model_quantized.onnx needs ONNX Runtime 1.23 or later." in card
    (faulty := OldRuntime("1.21", threads=1)).fetch()
    with pytest.raises(RuntimeError, match="Unsupported model IR version"):
        faulty.open(release.recommended)


def test_offline_the_trial_is_not_run_and_known_faults_are_still_kept_out(steps, offline):
    release = steps.release(int8=5)

    assert stated(release.manifest.verdicts) == [("1.17", "not run"), ("1.23", "not run")]
    assert onnx.load(release.recommended).ir_version == 11
    assert "onnxship setup onnxruntime-1.23" in (release.folder / "README.md").read_text()


@pytest.mark.slow
def test_a_package_index_that_never_answers_costs_seconds(steps, tmp_path, monkeypatch):
    monkeypatch.setattr("onnxship.runtimes.old_runtime.cached_runtime", lambda name: tmp_path / name)
    steps.candidates  # noqa: B018
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"https://127.0.0.1:{silent.getsockname()[1]}/simple")
        started = time.monotonic()
        assert stated(steps.verified.verdicts) == [("1.17", "not run"), ("1.23", "not run")]
    assert time.monotonic() - started < 60


def old_releases(monkeypatch, *, wrong=(), refusing=()):
    """In the place of the old releases: this one, which negates its answers or does not load as told."""

    @dataclass(frozen=True)
    class Old(OldRuntime):
        def fetch(self):
            pass

        def describe(self):
            return OnnxRuntime(1).describe()

        def open(self, path, *, brief=False):
            if self.release in refusing:
                raise RuntimeError("the runtime crashed")
            model, sign = OnnxRuntime(1).open(path), -1 if self.release in wrong else 1
            return lambda inputs: {name: sign * it for name, it in model(inputs).items()}

    monkeypatch.setattr(oldest, "OldRuntime", Old)


@pytest.mark.parametrize(
    ("faults", "release", "ir_version"),
    [
        ({"wrong": ["1.17"]}, "1.18", 10),
        ({"refusing": ["1.17", "1.18"]}, "1.21", 8),
        ({"refusing": ["1.17", "1.18"], "wrong": ["1.21"]}, "1.23", 11),
    ],
)
def test_a_release_that_gets_a_file_wrong_is_made_to_refuse_it(
    faults, release, ir_version, steps, monkeypatch
):
    old_releases(monkeypatch, **faults)
    fp32 = steps.verdict("fp32")
    assert stated([fp32]) == [(release, "passed")]
    assert onnx.load(steps.verified.folder / fp32.file).ir_version == ir_version


def test_a_file_fails_if_no_format_keeps_it_from_a_release_that_gets_it_wrong(steps, monkeypatch):
    old_releases(monkeypatch, wrong=["1.23", "1.24"])
    int8 = steps.verdict("int8")
    assert (int8.outcome, int8.released) == ("failed", False)
    assert int8.reason.startswith("in ONNX Runtime 1.24, cosine")
    assert not (steps.verified.folder / int8.file).exists()


def test_another_budget_starts_no_old_runtime(steps, monkeypatch):
    def never(*_):
        raise AssertionError("an old runtime was started")

    old_releases(monkeypatch)
    first = steps.verdict("fp32")
    for method in ("fetch", "describe", "open"):
        monkeypatch.setattr(oldest.OldRuntime, method, never)
    again = Steps(steps.settings.model_copy(update={"budget": {"cosine": 0.9949}}))
    again.candidates = steps.candidates

    assert again.verified.folder != steps.verified.folder
    assert stated([again.verdict("fp32")]) == stated([first]) == [("1.17", "passed")]


def test_an_encoders_trial_does_not_stand_for_its_decoders(tiny, monkeypatch):
    """Each runs in the old release beside the other in ours, on the same cases."""
    steps = Steps.of(tiny("translator"), variants="fp32", max_samples=24, threads=1)
    verifier = Verifier(steps.exported, steps.verified.folder, VerifySettings.of(steps.settings))
    old_releases(monkeypatch)
    runner, right = oldest.OldRuntime("1.19", threads=1), oldest.OldRuntime.open

    def wrong_in_decoders(self, path):
        model, sign = right(self, path), -1 if "decoder" in path.name else 1
        return lambda inputs: {name: sign * it for name, it in model(inputs).items()}

    monkeypatch.setattr(oldest.OldRuntime, "open", wrong_in_decoders)
    sets = [replace(verifier.files(it, runner), beside_ours=True) for it in steps.verified.verdicts]
    assert [files.judge("trial").outcome for files in sets] == ["passed", "failed"]


def test_a_run_fails_if_no_file_is_left(steps, monkeypatch):
    old_releases(monkeypatch, wrong=["1.17", "1.18", "1.23", "1.24"])
    with pytest.raises(GateRefused, match=r"model\.onnx: in ONNX Runtime 1\.24, rms_error"):
        steps.verified  # noqa: B018


def test_a_release_is_built_again_once_its_trial_can_run(tiny, tmp_path, monkeypatch):
    options = {"variants": "fp32", "metadata": {"test": "again"}, "out": tmp_path / "out"}
    assert stated(night(tiny("tagger"), **options).manifest.verdicts) == [("1.17", "not run")]
    assert night(tiny("tagger"), **options).status == "unchanged"

    monkeypatch.delenv(oldest.SKIP_VARIABLE)
    old_releases(monkeypatch)
    release = night(tiny("tagger"), **options)
    assert release.reasons == ["runtimes"] and stated(release.manifest.verdicts) == [("1.17", "passed")]


def test_an_earlier_release_that_faulty_runtimes_still_load_is_refused_today(tiny, tmp_path):
    steps = Steps.of(tiny("sentence_encoder"), out=tmp_path / "out")
    release = steps.release()
    copy = shutil.copytree(release.folder, tmp_path / "copy")
    shutil.copyfile(steps.candidates.folder / (int8 := steps.verdict("int8").file), copy / int8)
    earlier = release.manifest.model_copy(update={"fingerprints": {"made": "earlier"}})

    (fault,) = judge_again(earlier, copy, steps.exported, VerifySettings.of(steps.settings)).faults
    assert fault.startswith(f"{int8}: ONNX Runtime 1.20 and 1.21.0 load it")
