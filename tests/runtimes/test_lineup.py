"""Which runtimes a run uses, and what it does when one cannot run here. The slow suite has Chromium."""

import json
import re
import shutil
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
import pytest

from onnxship.compare import comparison
from onnxship.core.errors import BadInput, GateRefused
from onnxship.core.machine import describe_machine
from onnxship.core.manifest import Example, Runtime, Timing
from onnxship.core.model_files import read_json
from onnxship.core.variants import VARIANTS
from onnxship.hub.readme import END, read_front_matter
from onnxship.predict.base import softmax
from onnxship.publish.recheck import recheck
from onnxship.quantize.search import rungs
from onnxship.release.sentences import runtime_remarks
from onnxship.runtimes.browser.transformers_js import TransformersJs, card_code
from onnxship.runtimes.consumer import DoesNotLoad
from onnxship.runtimes.lineup import runners_named
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.targets import web
from onnxship.verify import spot_check
from onnxship.verify.raw_input import open_predictor
from support.graphs import operators
from support.nights import night
from support.steps import Steps, card_example

LOOSE = {"agreement": 0.8}
BROWSERS = ["wasm-4", "wasm-3", "webgpu-4", "webgpu-3"]


@pytest.fixture
def for_web(tiny, tmp_path):
    usual = {"target": "web", "budget": LOOSE, "out": tmp_path / "out"}
    return lambda **options: Steps.of(tiny("tagger"), **usual | options)


def outcomes(verdict):
    return {runner: there.outcome for runner, there in verdict.runtimes.items()}


@pytest.mark.usefixtures("offline", "counted_time")
def test_without_a_network_a_web_release_says_what_was_not_run_and_how_to_run_it(for_web):
    release = for_web().release()

    for verdict in release.manifest.verdicts:
        assert verdict.released
        assert outcomes(verdict) == {"onnxruntime": "passed"} | dict.fromkeys(
            [*BROWSERS, "onnxruntime-1.21"], "not run"
        )
    assert {it.outcome for it in release.manifest.consumers} == {"not run"}
    card = (release.folder / "README.md").read_text()
    assert "3.8.1 never ran on this release" in card and "```js" not in card
    assert card.count("onnxship setup web") == card.count("onnxship setup onnxruntime-1.21") == 1
    int8 = ir.load(release.folder / release.manifest.verdicts[1].file).graph
    assert "MultiHeadAttention" not in {node.op_type for node in int8}
    assert "norms unfused" not in release.manifest.verdicts[1].recipe.passes
    assert str(release.folder.parent) not in (release.folder / "onnxship.json").read_text()


@pytest.mark.parametrize("opset", [18, 20])
def test_only_the_int8_file_for_the_web_approximates_gelu(opset, offline, for_web, monkeypatch):
    monkeypatch.setattr(rungs, "int8_rungs", lambda *_: [rungs.Rung(rungs.INT8[0])])
    steps = for_web(opset=opset, variants="fp32,int8")
    fp32, int8 = (set(operators(ir.load(steps.verified.folder / it.file))) for it in steps.verified.verdicts)
    assert fp32 & {"Erf", "Gelu"} and "FastGelu" not in fp32
    assert int8 & {"Erf", "Gelu", "FastGelu"} == {"FastGelu"} and steps.verdict("int8").released


@pytest.mark.usefixtures("counted_time")
def test_static_convolutions_are_tried_only_if_a_browser_can_check_them(tiny, offline, browsers_with):
    def tried():
        (int8,) = Steps.of(tiny("image_classifier"), target="web").candidates.candidates
        return {trial.name.partition(",")[0] for trial in int8.recipe.search.trials}

    assert "static convolutions" not in tried()
    browsers_with("none", "nothing", 0)
    assert "static convolutions" in tried()


@pytest.mark.slow
def test_without_a_browser_an_encoder_decoder_is_not_offered_for_webgpu(tiny, offline, tmp_path):
    steps = Steps.of(tiny("translator"), target="web", variants="fp32", max_samples=4, out=tmp_path / "out")
    folder = steps.release().folder
    assert list(read_json(folder / "config.json")["transformers.js_config"]["device_config"]) == ["wasm"]


@pytest.mark.parametrize(
    ("options", "oldest"),
    [
        ({"runner": "onnxruntime-1.21.0,openvino"}, "1.21"),
        ({"runner": "onnxruntime-1.23", "target": "android"}, "1.17"),
        ({"runner": "onnxruntime-1.20", "oldest_runtime": "1.22"}, "1.22"),
        ({"runner": "onnxruntime-1.18", "target": "web"}, "1.18"),
        ({"runner": "onnxruntime"}, None),
    ],
)
def test_files_are_written_for_an_old_runtime_that_is_demanded(options, oldest):
    assert Steps.of("a/b", **options).settings.resolved_target.oldest_runtime == oldest


def test_compare_names_the_browsers_that_it_does_not_run(browsers_with, for_web, monkeypatch):
    browsers_with("webgpu-3", "model.onnx", 0.01)
    timing = Timing(p50_ms=1, p95_ms=1, samples_per_second=1, runs=1, load_ms=1, peak_memory_bytes=1)
    monkeypatch.setattr(
        "onnxship.benchmark.timing.time_in_turns", lambda names, *_: dict.fromkeys(names, timing)
    )
    file = for_web().optimized.plain("model")

    usual, demanding = (
        comparison.compare(for_web(**options).settings, [file]) for options in ({}, {"runner": "webgpu"})
    )

    assert usual.verdicts[1].passed and outcomes(usual.verdicts[1])["webgpu-3"] == "not run"
    assert any("with --runner" in line for line in runtime_remarks(usual.verdicts, usual.runtimes))
    assert demanding.verdicts[1].reason.startswith("in webgpu-3, rms_error")


def test_the_fix_names_what_is_missing(offline, for_web, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "There is no npm" in for_web().settings.runtimes[0].missing

    for runner in runners_named(["wasm"], describe_machine(1)):
        runner._folder.mkdir()
    monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(tmp_path))
    assert for_web().settings.runtimes[0].missing == (
        "Chromium does not start: none is installed. Run `onnxship setup web`."
    )


@pytest.mark.parametrize(
    ("runner", "cause"),
    [
        ("webgpu", "onnxship setup web"),
        ("onnxruntime-1.19.2", "onnxship setup onnxruntime-1.19"),
        ("arm64", "onnxship setup arm64"),
        ("wsam", "Did you mean 'wasm'"),
        ("onnxruntime-1.16", "Did you mean 'onnxruntime-1.17'"),
    ],
)
def test_a_runtime_demanded_by_name_stops_the_run_before_the_export(runner, cause, offline, for_web):
    with pytest.raises(BadInput, match=cause):
        for_web(runner=runner).checkpoint  # noqa: B018


@pytest.mark.parametrize(
    ("target", "module"), [("openvino", "openvino"), ("genai", "onnxruntime_genai"), ("web", "playwright")]
)
def test_a_target_without_its_extra_stops_the_run_before_the_export(target, module, for_web, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BadInput, match=rf'{module} is not installed. .* pip install .* "\.\[{target}\]"'):
        for_web(target=target).checkpoint  # noqa: B018


def test_runners_are_named_as_users_type_them():
    named = Steps.of("a/b", runner=["WebGPU, wasm-3", "onnxruntime-1.20.1 webgpu-4"]).settings.runner
    keys = [runner.key for runner in runners_named(named, describe_machine(1))]
    assert keys == ["webgpu-4", "webgpu-3", "wasm-3", "onnxruntime-1.20"]
    named = runners_named(["genai", "openvino", "onnxruntime"], describe_machine(1))
    assert [runner.key for runner in named] == ["genai", "openvino", "openvino-f32", "onnxruntime"]


def test_a_release_is_built_again_once_its_missing_runtime_can_run(tiny, tmp_path, monkeypatch):
    options = {"oldest_runtime": "1.17", "variants": "fp32", "out": tmp_path / "out"}
    with monkeypatch.context() as patch:
        patch.setattr("onnxship.runtimes.old_runtime.cached_runtime", lambda name: tmp_path / name)
        patch.setenv("UV_OFFLINE", "true")
        patch.setenv("UV_NO_CACHE", "true")
        assert (
            outcomes(night(tiny("tagger"), **options).manifest.verdicts[0])["onnxruntime-1.17"] == "not run"
        )
        assert night(tiny("tagger"), **options).status == "unchanged"

    release = night(tiny("tagger"), **options)
    assert release.reasons == ["runtimes"] and release.manifest.runtimes[1].version == "1.17.0"
    assert outcomes(release.manifest.verdicts[0]) == {"onnxruntime": "passed", "onnxruntime-1.17": "passed"}
    assert "in ONNX Runtime 1.17, OpenVINO" in recheck(
        str(release.folder), None, ["onnxruntime-1.17", "openvino"]
    )


@dataclass(frozen=True)
class FaultyLibrary(TransformersJs):
    """In the place of its page: a tagger's tokens as it lists them, from this machine's runtime."""

    fault: str = ""

    @contextmanager
    def running(self, folder, example):
        dtype = example.loading["dtype"]
        if self.fault == f"no {dtype}":
            raise DoesNotLoad("Unsupported model type")
        graph = example.loading.get("model_file_name", "model")
        file = VARIANTS["int8" if dtype == "q8" else dtype].file(graph)
        model = open_predictor(folder, files={graph: file}, threads=1)

        def run(arguments, *_):
            (text,) = arguments
            if self.fault == "cuts early" and len(text) > 300:
                text = text[:30]
            logits = model.outputs(text)["logits"][0] * (1.02 if self.fault == "a little off" else 1)
            tokens = [
                {"index": index, "entity": model.labels[scores.argmax()], "score": float(scores.max())}
                for index, scores in enumerate(softmax(logits))
            ]
            return [token for token in tokens[1:-1] if token["entity"] != "O"]

        yield run


@dataclass(frozen=True)
class Faulty(OnnxRuntime):
    """In the place of a browser: this machine's runtime, which adds `error` to the answers of some files."""

    key: str = ""
    ending: str = "nothing"
    error: float = 0
    from_tokens: int = 0
    library_fault: str = ""

    @property
    def consumer(self):
        return FaultyLibrary("4", Path(), "", 1, self.library_fault) if self.key == "wasm-4" else None

    @property
    def name(self):
        return self.key

    def describe(self):
        on_gpu = self.key.startswith("webgpu")
        return Runtime(
            runner=self.key, name=self.name, version=repr(self), spot_check=on_gpu, has_fp16=not on_gpu
        )

    def open(self, path, *, brief=False):
        model, error = super().open(path), self.error * path.name.endswith(self.ending)

        def answer(inputs):
            is_wrong = not self.from_tokens or inputs["input_ids"].shape[1] >= self.from_tokens
            return {
                name: it + error * it[..., ::-1] if is_wrong else it for name, it in model(inputs).items()
            }

        return answer


@pytest.fixture
def browsers_with(offline, monkeypatch):
    def install(key, ending, error, **when):
        runners = [Faulty(1, key=it, ending=ending, error=error * (it == key), **when) for it in BROWSERS]
        monkeypatch.setattr(web, "browsers", lambda threads: runners)

    return install


def test_a_file_that_fails_only_on_webgpu_ships_and_users_are_steered_away(browsers_with, for_web):
    browsers_with("webgpu-3", "model.onnx", 0.01)
    release = for_web(variants="fp32,int8,fp16").release(int8=5)

    fp32, fp16, int8 = release.manifest.verdicts
    assert fp32.released and [runner for runner in fp32.runtimes if fp32.failed_in(runner)] == ["webgpu-3"]
    assert outcomes(int8)["webgpu-3"] == "passed" and outcomes(fp16)["webgpu-3"] == "not run"
    card = (release.folder / "README.md").read_text().replace("\\", "")
    assert "Do not use onnx/model.onnx in webgpu-3: rms_error" in card
    assert (
        "model_fp16.onnx was not run in webgpu-4 and webgpu-3: this machine's WebGPU adapter has no" in card
    )
    assert "| model.onnx | passed | passed | not run | passed | passed (spot check) | failed |" in card
    assert ">failed</td>" in (release.folder / "report.html").read_text()
    told = json.loads((release.folder / "config.json").read_text())["transformers.js_config"]
    assert told["device_config"]["webgpu"] == {"dtype": {"model": "q8"}} and told["dtype"] == {"model": "q8"}


@pytest.mark.parametrize(
    ("fault", "found", "dtype", "remark"),
    [
        ("", ["passed", "passed"], "q8", "gave the answers of transformers.pipeline to all 7 raw inputs"),
        ("cuts early", ["differs", "differs"], "q8", "transformers.pipeline on a text that is too long ("),
        ("a little off", ["failed", "failed"], None, "Use ONNX Runtime Web alone"),
        ("no q8", ["passed", "does not load"], "fp32", "did not load: Unsupported model type."),
    ],
)
def test_the_card_offers_transformers_js_only_with_files_that_it_got_right(
    fault, found, dtype, remark, browsers_with, for_web
):
    """A fault that is lost in the int8 file's noise shows on the fp32 file, and counts for both."""
    browsers_with("none", "nothing", 0, library_fault=fault)
    release = for_web().release(int8=5)

    assert [it.outcome for it in release.manifest.consumers] == found
    assert all(verdict.released for verdict in release.manifest.verdicts)
    card = (release.folder / "README.md").read_text()
    assert remark in card and re.findall(r'"dtype": "(\w+)"', card) == ([dtype] if dtype else [])
    assert read_front_matter(card)["library_name"] == ("transformers.js" if dtype else "onnx")
    told = read_json(release.folder / "config.json")["transformers.js_config"]
    assert told["dtype"] == {"model": dtype or "q8"}


def test_a_prompt_stays_a_string_in_the_cards_javascript():
    prompt = f'```\n"{END}'
    example = Example(task="", script="text_model.js", loading={}, arguments=[prompt])
    *_, last = (code := card_code(example, "acme/model")).splitlines()
    assert "`" not in code and END not in code
    assert json.loads(last.removeprefix("console.log(await run(").removesuffix("));")) == prompt


def test_a_demanded_runtime_gets_the_whole_gate_and_must_pass(browsers_with, for_web):
    browsers_with("webgpu-3", "quantized.onnx", -5)
    assert for_web(runner="webgpu").verdict("int8").reason.startswith("in webgpu-3, agreement")
    with pytest.raises(BadInput, match="cannot run fp16 here"):
        for_web(runner="webgpu", variants="fp16").checkpoint  # noqa: B018


def test_a_spot_check_tells_a_lossy_file_that_is_only_somewhat_worse(browsers_with, for_web):
    browsers_with("webgpu-4", "quantized.onnx", 0.15)
    int8 = for_web().verdict("int8")
    (figure,) = int8.runtimes["webgpu-4"].figures
    assert int8.released and int8.failed_in("webgpu-4") and figure.value < 0.35


def test_a_spot_check_finds_a_fault_that_only_long_inputs_show(browsers_with, for_web, monkeypatch):
    monkeypatch.setattr(spot_check, "USUAL_WORK", 0)
    browsers_with("webgpu-4", "quantized.onnx", 0.5, from_tokens=32)
    int8 = for_web().verdict("int8")
    assert outcomes(int8)["webgpu-4"] == "failed" and outcomes(int8)["webgpu-3"] == "passed"


def test_a_spot_check_without_a_long_input_can_fail_but_not_pass(browsers_with, for_web, monkeypatch):
    def seconds(path):
        return 0 if path.name.startswith("shortest") else 10

    monkeypatch.setattr(spot_check, "_timer", lambda *_: seconds)
    browsers_with("webgpu-4", "model.onnx", 0.5)
    fp32 = for_web(variants="fp32").verdict("fp32")
    assert outcomes(fp32)["webgpu-4"] == "failed" and outcomes(fp32)["webgpu-3"] == "not run"
    assert "a long input would take too long" in fp32.runtimes["webgpu-3"].reason


def test_a_file_that_fails_on_wasm_is_left_out_and_is_not_the_default(browsers_with, for_web):
    browsers_with("wasm-4", "quantized.onnx", -5)
    release = for_web(name="tags").release()

    assert release.manifest.verdicts[1].reason.startswith("in wasm-4, agreement")
    told = json.loads((release.folder / "config.json").read_text())["transformers.js_config"]
    assert told["dtype"] == {"tags": "fp32"} and '"model_file_name": "tags"' in card_example(
        release.folder, "await"
    )


def test_an_fp32_file_that_only_the_browser_gets_wrong_is_no_wrong_export(browsers_with, for_web):
    browsers_with("wasm-4", "model.onnx", 0.01)
    release = for_web().release()

    fp32, int8 = release.manifest.verdicts
    assert fp32.passed and fp32.reason.startswith("in wasm-4, rms_error") and int8.released
    assert [path.name for path in release.folder.glob("onnx/*")] == ["model_quantized.onnx"]


def test_verify_runs_the_vectors_in_the_named_runtime(for_web, offline, monkeypatch, tmp_path):
    folder = shutil.copytree(for_web().release().folder, tmp_path / "copy")
    faulty = Faulty(1, key="wasm-4", ending="model.onnx", error=0.1)
    others = web.browsers(1)[1:]
    monkeypatch.setattr(web, "browsers", lambda threads: [faulty, *others])
    with pytest.raises(GateRefused, match=r"in wasm-4, onnx/model\.onnx is .* from PyTorch"):
        recheck(str(folder), None, ["wasm-4"])


def test_a_target_and_a_runner_may_be_spelt_as_their_makers_do():
    settings = Steps.of("acme/model", target="OpenVINO", runner="WebGPU, WASM").settings
    assert (settings.target, settings.runner) == ("openvino", ("webgpu", "wasm"))
