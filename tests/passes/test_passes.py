import numpy as np
import onnx_ir as ir

from onnxship.passes import fusion
from onnxship.passes.cleaning import clean
from onnxship.steps.graph_optimize import graph_optimize
from support.graphs import graph, normal, operators, run
from support.steps import Steps


def test_cleaning_folds_weight_norm_and_drops_an_unused_input(tmp_path):
    text = """(float[N, 128] x, int64[N] unused) => (float[N, 128] y) {
        norm = ReduceL2(v) w = Div(v, norm) y = MatMul(x, w)
    }"""
    v, x = normal(128, 128), normal(2, 128)
    model = graph(text, v=v)
    model.graph[2].metadata_props["stack_trace"] = "a path"

    clean(model)

    assert operators(model) == ["MatMul"] and not model.graph[0].metadata_props
    np.testing.assert_allclose(run(model, tmp_path, x=x), x @ v / np.linalg.norm(v), atol=1e-5)


def test_attention_is_fused_in_the_optimized_variant_only(tiny):
    steps = Steps.of(tiny("classifier"), variants="fp32,optimized")
    plain, fused = (
        operators(ir.load(steps.verified.folder / verdict.file)) for verdict in steps.verified.verdicts
    )
    assert (plain.count("Softmax"), plain.count("MultiHeadAttention")) == (1, 0)
    assert (fused.count("Softmax"), fused.count("MultiHeadAttention")) == (0, 1)


def test_a_fusion_that_changes_the_answers_is_dropped(tiny, tmp_path, monkeypatch):
    def wrong(model):
        next(node for node in model.graph if node.op_type == "Tanh").op_type = "Sigmoid"
        return 1

    steps = Steps.of(tiny("classifier"))
    exported = steps.exported
    monkeypatch.setattr(fusion, "fuse", wrong)
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path))

    optimized = graph_optimize(exported, steps.settings)

    assert optimized.fused("model") == optimized.plain("model")
