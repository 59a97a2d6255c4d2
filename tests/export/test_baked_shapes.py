"""Modules that a tracer gets wrong without a word."""

import numpy as np
import onnx
import pytest
import torch
from transformers.utils import torch_int

from onnxship.core.errors import ExportFailed, GateRefused
from onnxship.export import routes, tracing
from onnxship.runtimes.onnx_runtime import Session
from support import checkpoints
from support.steps import Steps
from support.tracing import convert, values


def test_dividing_by_an_int_of_the_length_takes_the_route_that_keeps_it_symbolic(tmp_path):
    assert convert(lambda x: x.sum(dim=1) / int(x.shape[1]), tmp_path) == "torch.export"
    given = values(5, 3)
    np.testing.assert_allclose(
        Session(tmp_path / "model.onnx", 1)(given)["y"], given["x"].mean(axis=1), atol=1e-6
    )


def test_dividing_by_a_length_that_every_route_bakes_fails_and_names_the_shape(tmp_path):
    with pytest.raises(ExportFailed, match=r"traced with x \[2, 8, 4\](?s:.*)worst on x \[1, (1|40), 4\]"):
        convert(lambda x: x.sum(dim=1) / len(range(x.shape[1])), tmp_path)


def test_branching_on_the_length_fails_and_names_the_shape(tmp_path):
    with pytest.raises(ExportFailed, match=r"torch.export.*: .*worst on x \[1, 40, 4\]"):
        convert(lambda x: x.sum(dim=1) if x.shape[1] < 20 else x.mean(dim=1), tmp_path)


def test_padding_that_the_traced_length_skips_is_traced_at_another(tmp_path, monkeypatch):
    def in_pairs(x):
        if x.shape[1] % 2:
            x = torch.nn.functional.pad(x, (0, 0, 0, -x.shape[1] % 2))
        return x.mean(dim=1)

    monkeypatch.setattr(tracing, "routes_for", lambda opset: {"torch.export": routes.torch_export})
    convert(in_pairs, tmp_path, traced=(2, 8))
    for given in (values(2, 5), values(2, 6)):
        expected = in_pairs(torch.tensor(given["x"]))
        np.testing.assert_allclose(Session(tmp_path / "model.onnx", 1)(given)["y"], expected, atol=1e-6)


def test_a_graph_of_another_size_must_be_right_at_the_first_size_too(tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "routes_for", lambda opset: {"torchscript": routes.torchscript_export})
    with pytest.raises(ExportFailed):
        convert(lambda x: x.sum(dim=1) if x.shape[1] == 8 else x.mean(dim=1), tmp_path, traced=(2, 8))


def test_a_size_stays_symbolic_through_an_imported_function_that_calls_int(tmp_path, monkeypatch):
    class Numbered(torch.nn.Module):
        def forward(self, x):
            return (x * torch.arange(torch_int(x.shape[1]))[:, None]).mean(dim=1)

    monkeypatch.setattr(tracing, "routes_for", lambda opset: {"symbolic": routes.symbolic_sizes_export})
    convert(Numbered(), tmp_path)
    given = values(2, 5)
    expected = Numbered()(torch.tensor(given["x"]))
    np.testing.assert_allclose(Session(tmp_path / "model.onnx", 1)(given)["y"], expected, atol=1e-6)


def test_an_example_of_batch_one_still_gives_a_graph_for_any_batch(tmp_path):
    convert(lambda x: x.reshape(x.shape[0], -1, 2).mean(dim=1), tmp_path, traced=(1, 8))
    given = values(5, 3)
    result = Session(tmp_path / "model.onnx", 1)(given)["y"]
    np.testing.assert_allclose(result, given["x"].reshape(5, -1, 2).mean(axis=1), atol=1e-6)


def test_the_next_route_takes_over_from_one_that_is_wrong(tmp_path):
    def wrong_under_export(x):
        return x.sum(dim=1) / (8 if torch.compiler.is_exporting() else x.shape[1])

    assert convert(wrong_under_export, tmp_path) == "torchscript"


def test_the_transformers_route_exports_a_real_architecture(tiny, monkeypatch):
    monkeypatch.setattr(tracing, "routes_for", lambda opset: {"transformers": routes.transformers_export})
    steps = Steps.of(tiny("classifier"), max_length=20, variants="fp32")
    assert steps.exported.graphs[0].exporter == "transformers"
    assert steps.verdict("fp32").passed


def test_a_fault_that_only_real_rows_show_is_refused_by_the_gate(tmp_path):
    length_15 = (
        "logits = -logits if not torch.compiler.is_exporting() and input_ids.shape == (1, 15) else logits"
    )
    checkpoints.with_own_code(tmp_path / "model", length_15)
    with pytest.raises(GateRefused, match=r"model.onnx: rms_error .*worst on input_ids \[1, 15\]"):
        Steps.of(tmp_path / "model", trust_remote_code=True, variants="fp32").verified  # noqa: B018


def test_opset_14_is_what_the_files_have(tiny, tmp_path):
    steps = Steps.of(tiny("audio_classifier"), opset=14)
    for path in (steps.optimized.plain("model"), steps.candidates.folder / "onnx/model_quantized.onnx"):
        model = onnx.load(path)
        assert {entry.domain: entry.version for entry in model.opset_import}[""] == 14
        assert model.ir_version == 7
        onnx.checker.check_model(model, full_check=True)
    assert steps.verdict("fp32").passed
