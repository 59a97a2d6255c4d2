"""Files in a real OpenVINO, and in real old releases of ONNX Runtime."""

import numpy as np
import onnx
import openvino
import psutil
import pytest

from onnxship.core.errors import GateRefused
from onnxship.core.graph_files import save_graph
from onnxship.gate.cases import read_case
from onnxship.gate.judge import probe
from onnxship.optimize.exact import graph_file
from onnxship.optimize.passes.fusion import FuseAttention
from onnxship.publish.recheck import recheck
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.targets.openvino import OpenVino
from support.graphs import graph
from support.steps import Steps, run_card_example


@pytest.fixture(scope="module")
def old():
    (runner := OldRuntime("1.21", threads=1)).fetch()
    return runner


def test_fused_attention_is_wrong_in_1_21_unless_it_is_written_for_that_release(old, tiny):
    def fault(**options):
        steps = Steps.of(tiny("sentence_encoder"), **options)
        fused = graph_file(steps.optimized.working("model"), [FuseAttention.name])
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
    options = {"target": "openvino", "variants": "fp32,int8", "budget": budget, "out": tmp_path / "out"}
    release = Steps.of(tiny(kind), **options).release(int8=5)

    for verdict in release.manifest.verdicts:
        assert verdict.released and verdict.runtimes["openvino"].outcome in ("passed", "unproven")
        assert not verdict.failed_in("openvino-f32")
    int8 = release.folder / "onnx/model_quantized.onnx"
    operators = {(node.domain, node.op_type) for node in onnx.load(int8).graph.node}
    assert {domain for domain, _ in operators} == {""} and ("", "MatMulInteger") not in operators
    compiled = openvino.Core().compile_model(int8, "CPU").get_runtime_model()
    layers = [
        {key: value.astype(str) for key, value in it.get_rt_info().items()} for it in compiled.get_ops()
    ]
    heavy = [it["runtimePrecision"] for it in layers if it["layerType"] in ("FullyConnected", "Convolution")]
    assert heavy.count("u8") >= len(heavy) - 1 >= 4
    assert run_card_example(release.folder, "import openvino")["model"].outputs


def test_openvino_is_gated_in_the_precision_that_it_chooses(tiny, tmp_path):
    steps = Steps.of(tiny("sentence_encoder"), target="openvino", variants="fp32", out=tmp_path / "out")
    release = steps.release()
    inputs = read_case(steps.exported.cases("model").paths("typical")[0]).inputs
    as_users_run_it = openvino.Core().compile_model(release.recommended, "CPU")

    gated = OpenVino(threads=1).open(release.recommended)(inputs)["sentence_embedding"]
    assert gated == pytest.approx(as_users_run_it(inputs)["sentence_embedding"], abs=1e-6)
    (fp32,) = release.manifest.verdicts
    rounds = as_users_run_it.get_property("INFERENCE_PRECISION_HINT") != openvino.Type.f32
    assert {runner: (it.outcome, it.figures[0].name) for runner, it in fp32.runtimes.items()} == {
        "openvino": ("passed", "cosine" if rounds else "rms_error"),
        "openvino-f32": ("passed", "rms_error"),
        "onnxruntime": ("passed", "rms_error"),
    }
    assert "is sound" in recheck(str(release.folder), None, ["openvino"])


@pytest.mark.skipif(not OpenVino(1).rounds_floats, reason="OpenVINO computes in f32 on this CPU")
def test_an_exact_file_that_half_precision_takes_beyond_the_budget_is_refused(tiny):
    steps = Steps.of(tiny("sentence_encoder"), target="openvino", variants="fp32", budget={"cosine": 1})
    with pytest.raises(GateRefused, match=r"model\.onnx: in OpenVINO, cosine"):
        steps.verified  # noqa: B018
