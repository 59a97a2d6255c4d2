"""Each piece of work is done once: a change redoes only what depends on it."""

import shutil

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from onnxship.benchmark.step import benchmark
from onnxship.checkpoint import rows as stored_rows
from onnxship.core.graph_files import append_metadata
from onnxship.core.manifest import Timing
from onnxship.data import builtin
from onnxship.export import reference, tracing
from onnxship.export.record import Export
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.onnx_runtime import Session
from onnxship.verify import file_set
from onnxship.verify.record import VerifySettings
from onnxship.verify.verifier import Verifier
from support import checkpoints
from support.steps import Steps, task_of, write_rows


@pytest.fixture
def calls(monkeypatch):
    """`calls(owner, name)` is a list that gains the arguments of each later call of that function."""

    def watch(owner, name):
        seen, function = [], getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *given, **more: seen.append(given) or function(*given, **more)
        )
        return seen

    return watch


@pytest.fixture
def first(tiny, counted_time):
    steps = Steps.of(tiny("classifier"))
    assert steps.verdict("int8").passed
    return steps


def rows(tmp_path, count):
    return write_rows(tmp_path / f"{count}.jsonl", [{"text": text} for text in builtin.sentences()[:count]])


def test_rows_are_parsed_once_for_all_steps_and_for_retrained_weights(first, tiny, copy_of, tmp_path, calls):
    parsed, data = calls(stored_rows, "select_samples"), rows(tmp_path, 9)
    assert Steps.of(tiny("classifier"), data=data).exported.evidence.rows == 9
    weights = load_file(path := copy_of("classifier") / "model.safetensors")
    save_file({name: weight * 2 for name, weight in weights.items()}, path)

    assert Steps.of(path.parent, data=data).checkpoint.evidence.rows == 9 and len(parsed) == 1
    data.write_text(data.read_text() + '{"text": "one more"}\n')
    assert Steps.of(path.parent, data=data).checkpoint.evidence.rows == 10


@pytest.mark.parametrize("as_folder", [False, True])
def test_stored_rows_are_drawn_again_when_a_picture_changes(tiny, tmp_path, as_folder):
    def fingerprint_with(name, seed):
        pixels = np.random.default_rng(seed).integers(0, 255, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(pictures / name)
        return stored_rows.rows_of(task_of(tiny("image_classifier"), data=data)).evidence.fingerprint

    (pictures := tmp_path / "pictures").mkdir()
    data = pictures if as_folder else write_rows(tmp_path / "rows.jsonl", [{"image": "pictures/a.png"}])
    first, changed, added = (fingerprint_with(*it) for it in (("a.png", 0), ("a.png", 1), ("b.png", 2)))
    assert first != changed and (added != changed) == as_folder


def test_stored_rows_are_drawn_again_when_a_duplicate_becomes_a_picture_of_its_own(tiny, tmp_path):
    def held_out(**seeds):
        for name, seed in seeds.items():
            pixels = np.random.default_rng(seed).integers(0, 255, (32, 32, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / f"{name}.png")
        return stored_rows.rows_of(task_of(tiny("image_classifier"), data=data)).evidence.held_out

    data = write_rows(tmp_path / "rows.jsonl", [{"image": "a.png"}, {"image": "b.png"}])
    assert [held_out(a=0, b=0), held_out(a=1), held_out(a=0), held_out(b=1)] == [1, 2, 1, 2]


def test_other_rows_seeds_and_threads_trace_nothing(first, tiny, tmp_path, calls):
    traced = calls(tracing, "convert")
    for options in ({"data": rows(tmp_path, 11)}, {"seed": 71, "max_samples": 12}, {"threads": 3}):
        exported = Steps.of(tiny("classifier"), **options).exported
        assert exported.graphs[0].digest == first.exported.graphs[0].digest
        assert (exported.evidence == first.exported.evidence) == ("threads" in options)
    assert not traced


def test_another_opset_traces_again_and_keeps_pytorchs_answers(first, tiny, calls):
    answered = calls(reference, "record_answers")
    exported = Steps.of(tiny("classifier"), opset=15, target="openvino").exported
    assert exported.graphs[0].digest != first.exported.graphs[0].digest
    assert not answered and exported.cases("model").paths("held-out")


def test_a_stored_graph_that_new_rows_show_to_be_wrong_is_traced_again(tmp_path, calls, monkeypatch):
    checkpoints.classifier(model := tmp_path / "model")
    options = {"opset": 14, "name": "twice", "variants": "fp32"}
    assert Steps.of(model, data=rows(tmp_path, 4), **options).exported
    traced, faults = calls(tracing, "convert"), ["it is wrong on these rows"]
    monkeypatch.setattr(tracing, "fault_of", lambda path, **_: faults.pop() if faults else None)

    assert Steps.of(model, data=rows(tmp_path, 5), **options).exported and len(traced) == 1


def test_a_budget_that_picks_the_same_file_runs_nothing_and_is_still_applied(tiny, counted_time, calls):
    own_search = {"search_seconds": 298}  # Another test may have left one that went by the real clock.
    (first := Steps.of(tiny("classifier"), **own_search)).verdict("int8")
    opened = [calls(Session, "__init__"), calls(Export, "open_pipeline")]
    again = Steps.of(tiny("classifier"), budget={"agreement": 0.9791}, **own_search)
    assert again.candidates
    opened.append(calls(ir, "load"))  # Only now, since `counted_time` itself reads the graph.

    assert again.verified.files == first.verified.files and opened == [[], [], []]
    assert again.verdict("int8").figures[0].at_least == 0.9791 != first.verdict("int8").figures[0].at_least


def test_a_measurement_is_not_reused_for_other_bytes_configs_rows_or_runners(first, tiny, tmp_path):
    staged = shutil.copytree(first.verified.folder, tmp_path / "staged")

    def is_measured(steps=first, runner=None):
        verifier, calls = Verifier(steps.exported, staged, VerifySettings.of(steps.settings)), []
        verifier.files(first.verdict("int8"), runner).kept(lambda: calls.append(1), str(tmp_path))
        return bool(calls)

    assert is_measured() and not is_measured()
    assert not is_measured(Steps.of(tiny("classifier"), budget={"agreement": 0.5}))
    assert is_measured(Steps.of(tiny("classifier"), data=rows(tmp_path, 11)))
    assert is_measured(runner=OldRuntime("1.17", threads=1))
    append_metadata(staged / first.verdict("int8").file, {"other": "bytes"})
    assert is_measured()
    checkpoints.edit_json(staged / "config.json", other="config")
    assert is_measured() and not is_measured()


def test_an_interrupted_gate_goes_on_with_the_file_at_which_it_stopped(first, tiny, monkeypatch):
    measured, measure = [], file_set.measure_model

    def interrupted_once(*given, title, **more):
        measured.append(title)
        if len(measured) == 2:
            raise KeyboardInterrupt
        return measure(*given, title=title, **more)

    monkeypatch.setattr(file_set, "measure_model", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        Steps.of(tiny("classifier"), metadata={"run": "interrupted"}).verdict("int8")

    assert Steps.of(tiny("classifier"), metadata={"run": "interrupted"}).verdict("int8").passed
    assert measured == ["onnx/model.onnx", "onnx/model_quantized.onnx", "onnx/model_quantized.onnx"]


def test_timings_are_kept_for_another_budget_and_not_for_other_threads(first, tiny, monkeypatch):
    timed, timing = (
        [],
        Timing(p50_ms=1, p95_ms=1, samples_per_second=1, runs=1, load_ms=1, peak_memory_bytes=1),
    )
    monkeypatch.setattr(
        "onnxship.benchmark.timing.time_in_turns",
        lambda names, *_: timed.append(names) or dict.fromkeys(names, timing),
    )
    for options, count in (
        ({"threads": 5}, 1),
        ({"threads": 5, "budget": {"agreement": 0.9791}}, 1),
        ({"threads": 6}, 2),
    ):
        steps = Steps.of(tiny("classifier"), **options)
        benchmark(steps.checkpoint, steps.exported, steps.verified, steps.settings)
        assert len(timed) == count
