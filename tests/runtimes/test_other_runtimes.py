"""Files in a real OpenVINO, and in real old releases of ONNX Runtime."""

import numpy as np
import onnx
import openvino
import psutil
import pytest

from onnxship.core.graph_files import save_graph
from onnxship.gate.judge import probe
from onnxship.optimize.exact import FUSION, graph_file
from onnxship.optimize.record import Optimized
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.openvino import OpenVino
from support.graphs import graph
from support.steps import Steps, run_card_example


@pytest.fixture(scope="module")
def old():
    (runner := OldRuntime("1.21", threads=1)).fetch()
    return runner


def test_fused_attention_is_wrong_in_1_21_unless_it_is_written_for_that_release(old, tiny):
    def fault(**options):
        steps = Steps.of(tiny("sentence_encoder"), **options)
        fused = graph_file(Optimized.working_in(steps.optimized.folder, "model"), [FUSION])
        return probe(old.open(fused), steps.exported.cases("model")).reason

    assert "worst on input_ids [3, " in fault()
    assert fault(oldest_runtime="1.21") is None


def test_a_remote_session_reports_errors_survives_them_and_ends_with_its_owner(old, tmp_path):
    save_graph(graph("(float[N] x) => (float[N] y) { y = Neg(x) }"), tmp_path / "model.onnx")
    before = set(psutil.Process().children())
    session = old.open(tmp_path / "model.onnx")
    (process,) = set(psutil.Process().children()) - before

    with pytest.raises(RuntimeError, match="Invalid rank"):
        session({"x": np.ones((1, 1), np.float32)})
    assert session({"x": np.float32([1, 2]), "unused": np.ones(1)})["y"].tolist() == [-1, -2]
    assert session({"x": np.float32([])})["y"].shape == (0,)
    del session
    assert not process.is_running()
    with pytest.raises(RuntimeError, match="NO_SUCHFILE"):
        old.open(tmp_path / "absent.onnx")


@pytest.mark.parametrize("kind", ["tagger", "image_classifier"])
def test_an_openvino_release_is_standard_qdq_that_runs_in_integers(kind, tiny, tmp_path, counted_time):
    budget = {"agreement": 0.5, "minority_agreement": 0.5}
    release = Steps.of(tiny(kind), target="openvino", budget=budget, out=tmp_path / "out").release(int8=5)

    assert all(it.runtimes["openvino"].outcome == "passed" for it in release.manifest.verdicts)
    operators = {(node.domain, node.op_type) for node in onnx.load(release.recommended).graph.node}
    assert {domain for domain, _ in operators} == {""} and ("", "MatMulInteger") not in operators
    compiled = openvino.Core().compile_model(release.recommended, "CPU", OpenVino.config).get_runtime_model()
    layers = [
        {key: value.astype(str) for key, value in it.get_rt_info().items()} for it in compiled.get_ops()
    ]
    heavy = [it["runtimePrecision"] for it in layers if it["layerType"] in ("FullyConnected", "Convolution")]
    assert heavy.count("u8") >= len(heavy) - 1 >= 4
    assert run_card_example(release.folder, "import openvino")["model"].outputs
