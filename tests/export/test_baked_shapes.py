"""Modules that a tracer gets wrong without a word."""

from functools import partial

import numpy as np
import onnx
import pytest
import torch

from onnxship.core.errors import ExportFailed, GateRefused
from onnxship.export import routes, tracing
from onnxship.export.network import Batch, Exportable, Network
from onnxship.export.reference import record_answers
from onnxship.gate.cases import Cases
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.pipeline import Pipeline
from onnxship.runtimes.onnx_runtime import Session
from support import checkpoints
from support.steps import Steps

AXES = {"x": {0: "batch_size", 1: "length"}, "y": {0: "batch_size"}}


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return {"y": self.function(x)}


def values(*shape):
    return {"x": np.random.default_rng(0).normal(size=(*shape, 4)).astype(np.float32)}


def convert(function, tmp_path, traced=(2, 8)):
    probes = {"shortest": (1, 1), "longest": (1, 40), "ragged": (3, 7)}
    batches = [Batch(group, values(*shape), "") for group, shape in probes.items()]
    network = Network("model", Module(function), ["y"], values(*traced), lambda: batches, None)
    model = Exportable(Pipeline(measures={"model": Embeddings()}), [network])
    cases = Cases(tmp_path / "cases")
    record_answers(network, cases)
    fault = partial(tracing.fault_of, model=model, name="model", cases=cases, threads=1)
    return tracing.convert(routes.Request(network, network.example, AXES, 18), tmp_path / "model.onnx", fault)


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
    with pytest.raises(ExportFailed, match=r"torch.export: .*worst on x \[1, 40, 4\]"):
        convert(lambda x: x.sum(dim=1) if x.shape[1] < 20 else x.mean(dim=1), tmp_path)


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
