import numpy as np
import onnx_ir as ir
import pytest

from onnxship.gate.cases import read_case
from onnxship.optimize import cleaning
from onnxship.optimize.cleaning import clean
from onnxship.optimize.exact import load_with
from onnxship.optimize.passes.fusion import FuseAttention
from onnxship.optimize.passes.head_rows import KeepHeadRow
from onnxship.optimize.passes.packing import SkipPadding
from onnxship.optimize.passes.separate_norms import SeparateNorms
from onnxship.optimize.step import graph_optimize
from onnxship.quantize.recipes.layers import find_layers
from support.graphs import as_loaded, graph, normal, operators, run
from support.steps import Steps, contents

FUSION, HEAD_ROW, PACKING, NORMS = FuseAttention.name, KeepHeadRow.name, SkipPadding.name, SeparateNorms.name
SHORTCUT = "unpadded shortcut"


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


def test_cleaning_gives_each_expert_a_weight_of_its_own(tmp_path):
    text = """(float[N, 8] x) => (float[N, 8] y) {
        one, two = Split<num_outputs=2>(experts) first = Squeeze(one, axes) second = Squeeze(two, axes)
        a = MatMul(x, first) b = MatMul(x, second) y = Sub(a, b)
    }"""
    experts, x = normal(2, 8, 8), normal(3, 8)
    model = graph(text, experts=experts, axes=np.array([0]))

    clean(model)

    assert (
        [it.name for it in find_layers(model.graph)]
        == [*model.graph.initializers]
        == ["experts.0", "experts.1"]
    )
    np.testing.assert_allclose(run(model, tmp_path, x=x), x @ (experts[0] - experts[1]), atol=1e-5)


def with_passes(steps, passes):
    return load_with(steps.optimized.working("model"), passes)


def product_rows(model):
    """The sizes of the token axis in the products with weights."""
    return [
        str(layer.node.outputs[0].shape[1])
        for layer in find_layers(model.graph)
        if layer.node.op_type == "MatMul"
    ]


@pytest.mark.parametrize(
    ("kind", "passes"),
    [
        ("classifier", [FUSION, HEAD_ROW, PACKING, NORMS, SHORTCUT]),
        ("tagger", [FUSION, PACKING, NORMS, SHORTCUT]),
        ("sentence_encoder", [FUSION, PACKING, NORMS, SHORTCUT]),
        ("transcriber", [FUSION, NORMS, "waveform product"]),
    ],
)
def test_each_pass_holds_where_its_structure_is(kind, passes, tiny):
    assert Steps.of(tiny(kind)).optimized.graphs["model"].passes == passes


def test_attention_is_fused_but_not_in_the_fp32_file(tiny):
    steps = Steps.of(tiny("classifier"))
    plain, fused = operators(ir.load(steps.optimized.plain("model"))), operators(with_passes(steps, [FUSION]))
    assert (plain.count("Softmax"), plain.count("MultiHeadAttention")) == (1, 0)
    assert (fused.count("Softmax"), fused.count("MultiHeadAttention")) == (0, 1)


@pytest.mark.parametrize("fusion", [[FUSION], []])
def test_of_the_last_layer_only_keys_and_values_need_every_token(fusion, tiny):
    steps = Steps.of(tiny("classifier"))
    assert (
        sorted(product_rows(with_passes(steps, [*fusion, HEAD_ROW]))) == ["1"] * 4 + ["sequence_length"] * 2
    )
    assert (
        sorted(product_rows(with_passes(steps, [*fusion, HEAD_ROW, PACKING])))
        == ["1"] * 4 + ["real_tokens"] * 2
    )


def test_a_value_that_is_also_an_output_keeps_all_its_rows():
    text = """(float[B, S, 8] x) => (float[B, S, 8] h, float[B, 8] y) {
        h = MatMul(x, w) y = Gather<axis=1>(h, first)
    }"""
    assert not KeepHeadRow()(graph(text, w=normal(8, 8), first=np.array(0))).modified


@pytest.mark.parametrize("mask", [[[0, 0, 1], [1, 1, 1]], [[1, 0, 1], [0, 0, 0]], [[0, 0, 0], [0, 0, 0]]])
def test_padding_may_be_anywhere(mask, tmp_path):
    text = "(float[B, S, 8] x, int64[B, S] attention_mask) => (float[B, S, 8] y) { y = MatMul(x, w) }"
    model, x, mask = graph(text, w=normal(8, 8)), normal(2, 3, 8), np.array(mask)
    assert SkipPadding()(model).modified
    given = run(model, tmp_path, x=x, attention_mask=mask)
    np.testing.assert_allclose(given[mask == 1], (x @ normal(8, 8))[mask == 1], atol=1e-5)
    assert np.isfinite(given).all()


def test_a_gated_layer_stays_on_the_real_tokens_throughout(tmp_path):
    text = """(float[B, S, 8] x, int64[B, S] attention_mask) => (float[B, S, 8] y) {
        both = MatMul(x, up) value, gate = Split<axis=2, num_outputs=2>(both)
        gated = Mul(value, gate) y = MatMul(gated, down)
    }"""
    model = ir.passes.common.ShapeInferencePass()(graph(text, up=normal(8, 16), down=normal(8, 8))).model
    inputs = {"x": normal(2, 3, 8), "attention_mask": np.array([[1, 1, 0], [1, 0, 0]])}
    expected, real = run(model, tmp_path, **inputs), inputs["attention_mask"] == 1

    SkipPadding()(model)

    assert operators(model).count("Gather") == 2
    np.testing.assert_allclose(run(model, tmp_path, **inputs)[real], expected[real], atol=1e-4)


def test_a_pass_that_changes_the_answers_is_dropped_and_the_others_stay(tiny, tmp_path, monkeypatch):
    def wrong(self, model):
        next(node for node in model.graph if node.op_type == "Tanh").op_type = "Sigmoid"
        return True

    steps = Steps.of(tiny("classifier"))
    exported = steps.exported
    monkeypatch.setattr(FuseAttention, "apply", wrong)
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path))
    assert graph_optimize(exported, steps.settings).graphs["model"].passes == [HEAD_ROW, PACKING, NORMS]


def test_other_rows_check_the_passes_again_and_clean_nothing(tiny, monkeypatch, caplog):
    first = Steps.of(tiny("classifier")).optimized
    steps = Steps.of(tiny("classifier"), max_samples=17, seed=5, threads=1)
    exported, files = steps.exported, contents(first.folder)
    monkeypatch.delattr(cleaning, "clean")

    with caplog.at_level("INFO", "onnxship"):
        second = graph_optimize(exported, steps.settings)

    assert (second.folder, second.graphs) == (first.folder, first.graphs) and contents(first.folder) == files
    assert f"With {', '.join(first.graphs['model'].passes)}: exact" in caplog.messages


def test_a_pass_that_fails_halfway_leaves_the_graph_whole_for_the_next(tiny, tmp_path, monkeypatch):
    def failing(self, model):
        model.graph.inputs.clear()
        raise ValueError

    steps = Steps.of(tiny("classifier"))
    exported = steps.exported
    monkeypatch.setattr(KeepHeadRow, "apply", failing)
    monkeypatch.setenv("ONNXSHIP_HOME", str(tmp_path))
    assert graph_optimize(exported, steps.settings).graphs["model"].passes == [
        FUSION,
        PACKING,
        NORMS,
        SHORTCUT,
    ]


def test_every_variant_is_gated_and_carries_the_metadata(tiny, tmp_path):
    loose = {"q4.agreement": 0.8, "q4.minority_agreement": 0.5}
    steps = Steps.of(
        tiny("tagger"), variants="optimized,fp16,q4", budget=loose, metadata="team=a", batch="2x9"
    )
    assert [verdict.figures[0].name for verdict in steps.verified.verdicts] == ["rms_error"] * 2 + [
        "agreement"
    ] * 2
    assert "fp16_range" in {figure.name for figure in steps.verdict("fp16").figures}
    assert read_case(steps.exported.cases("model").paths("typical")[0]).inputs["input_ids"].shape == (2, 9)
    for verdict in steps.verified.verdicts:
        assert ir.load(steps.verified.folder / verdict.file).metadata_props["team"] == "a"


def test_the_runtime_fuses_our_gelu_and_leaves_separated_norms_alone(tiny, tmp_path):
    steps = Steps.of(tiny("tagger"))
    usual, separated = (set(as_loaded(with_passes(steps, passes), tmp_path)) for passes in ([], [NORMS]))
    assert usual & {"Erf", "SkipLayerNormalization"} == {"SkipLayerNormalization"}
    assert not separated & {"Erf", "SkipLayerNormalization"}
