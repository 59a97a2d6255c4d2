"""Each precision on small graphs whose faults are known."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from onnxship.core.graph_files import save_graph, weight_bytes
from onnxship.quantize.recipes.half import to_half
from onnxship.quantize.recipes.precisions import Plan, Precision
from onnxship.quantize.recipes.quantizer import Quantizer
from onnxship.quantize.search.rungs import (
    BLOCKWISE,
    EQUALIZED,
    FOUR_BIT,
    INT8,
    OUTLIER_AWARE,
    PER_TOKEN,
    WEIGHT_ONLY,
    weight_only,
)
from onnxship.runtimes.activations import range_figure
from onnxship.runtimes.targets.android import Android
from onnxship.runtimes.targets.server import Server
from onnxship.runtimes.targets.web import Web
from support.graphs import as_loaded, graph, normal, operators, relative_error, run, saved_with_cases

DYNAMIC, STATIC, _ = INT8
PRODUCT = "(float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }"
LOOKUP = "(int64[N] x) => (float[N, W] y) { y = Gather(w, x) }"
ROWS = [normal(20, 64, seed=seed) for seed in range(1, 12)]


@pytest.fixture
def quantized(tmp_path):
    """The graph under a plan, and its error on the last row, which did not calibrate it."""

    def make(plan, text, rows=ROWS, target=Server, **weights):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        working, cases = saved_with_cases(graph(text, **weights), folder, rows[:-1])
        model = Quantizer(working, folder / "quantizer", cases.paths("tuning"), 1, target()).build(plan)
        expected = run(graph(text, **weights), folder, x=rows[-1])
        return model, relative_error(run(model, folder, x=rows[-1]), expected)

    return make


@pytest.mark.parametrize("plan", [DYNAMIC, STATIC, PER_TOKEN, BLOCKWISE], ids=lambda plan: plan.name)
def test_weights_and_inputs_at_their_maximum_do_not_saturate(plan, quantized):
    ones = np.ones((64, 64), np.float32)
    model, error = quantized(plan, PRODUCT, [ones] * 2, w=ones)
    assert error < 1e-5
    for value in (value for value in model.graph.initializers.values() if value.dtype == ir.DataType.INT8):
        assert 2 * 255 * int(value.const_value.numpy().max()) < 2**15


@pytest.mark.parametrize("features", [64, 63])
@pytest.mark.parametrize("gptq", [False, True])
def test_weights_use_almost_8_bits_and_no_pair_of_them_saturates(features, gptq, quantized):
    text = f"(float[N, {features}] x) => (float[N, 500] y) {{ y = MatMul(x, w) }}"
    rows = [row[:, :8] @ normal(8, features) for row in ROWS]
    model, error = quantized(replace(DYNAMIC, gptq=gptq), text, rows, w=normal(features, 500, seed=99))
    (product,) = (node for node in model.graph if node.op_type == "MatMulInteger")
    weights = product.inputs[1].const_value.numpy().astype(int)
    assert 255 * np.abs(weights[:-1:2] + weights[1::2]).max() < 2**15
    assert np.median(np.abs(weights).max(axis=0)) > 90 and error < 0.02


@pytest.mark.parametrize(
    ("plan", "operator", "most"),
    [
        (DYNAMIC, "DynamicQuantizeLinear", 0.02),
        (STATIC, "QuantizeLinear", 0.02),
        (PER_TOKEN, "ReduceMax", 0.02),
        (EQUALIZED, "ReduceMax", 0.02),
        (WEIGHT_ONLY, "MatMul", 0.01),
        (BLOCKWISE, "MatMulNBits", 0.01),
        (FOUR_BIT, "MatMulNBits", 0.12),
    ],
)
def test_a_gemm_keeps_its_bias_and_its_transposed_weight(plan, operator, most, quantized):
    text = "(float[N, 50] x) => (float[N, 96] y) { y = Gemm<transB=1>(x, w, b) }"
    model, error = quantized(plan, text, [row[:, :50] for row in ROWS], w=normal(96, 50), b=5 * normal(96))
    assert operator in operators(model) and 0 < error < most
    assert weight_bytes(model) < 96 * 50 * 4 / 2


@pytest.mark.parametrize("plan", [DYNAMIC, STATIC, PER_TOKEN, EQUALIZED], ids=lambda plan: plan.name)
def test_an_integer_product_is_one_operator_once_loaded_and_standard_ones_for_a_phone(
    plan, quantized, tmp_path
):
    text = "(float[N, 64] x) => (float[N, 64] y) { product = MatMul(x, w) y = Add(product, b) }"
    (fused, error), (standard, its_error) = (
        quantized(plan, text, target=target, w=normal(64, 64), b=5 * normal(64))
        for target in (Server, Android)
    )
    assert not {"MatMulInteger", "Cast"} & set(as_loaded(fused, tmp_path))
    assert {node.domain for node in standard.graph} == {""} and error == pytest.approx(its_error, rel=1e-3)


@pytest.mark.parametrize(("plan", "most"), [(DYNAMIC, 0.01), (FOUR_BIT, 0.1)])
def test_one_large_row_does_not_spoil_the_rest_of_a_table(plan, most, quantized):
    table = normal(50, 70)
    table[7] *= 1000
    table[8] = 0
    assert 0 < quantized(plan, LOOKUP, [np.arange(8, 50)], w=table)[1] < most


@pytest.mark.parametrize("plan", [DYNAMIC, WEIGHT_ONLY, BLOCKWISE, FOUR_BIT], ids=lambda plan: plan.name)
def test_a_tied_table_is_stored_once(plan, quantized):
    text = "(int64[N] x) => (float[N, 200] y) { e = Gather(w, x) t = Transpose(w) y = MatMul(e, t) }"
    model, error = quantized(plan, text, [np.arange(200)] * 2, w=normal(200, 64))
    assert weight_bytes(model) < 1.3 * 200 * 64 and error < (0.15 if plan is FOUR_BIT else 0.03)


@pytest.mark.parametrize("plan", [DYNAMIC, STATIC, WEIGHT_ONLY, FOUR_BIT], ids=lambda plan: plan.name)
def test_a_tied_head_keeps_its_outlier_directions_in_floats(plan, quantized):
    text = """(int64[N] x) => (float[N, 200] y) {
        e = Gather(w, x) h = Add(e, outlier) t = Transpose(w) product = MatMul(h, t) y = Add(product, bias)
    }"""
    weights = {"w": normal(200, 64), "outlier": 100 * normal(64, seed=1), "bias": 100 * normal(200)}
    split, whole = (quantized(plan, text, [np.arange(200)] * rows, **weights) for rows in (2, 1))
    assert split[1] < whole[1] / 10 and weight_bytes(split[0]) < weight_bytes(whole[0]) * 1.25


@pytest.mark.parametrize("ending", ["y = MatMul(h, t)", "product = MatMul(h, t) y = Add(product, bias)"])
def test_an_equalized_tied_head_scores_its_best_tokens_again(ending, quantized, tmp_path):
    text = f"""(int64[B, S] x) => (float[B, S, 200] y) {{
        e = Gather(w, x) h = Tanh(e) t = Transpose(w) {ending}
    }}"""
    weights, x = {"w": normal(200, 64), "bias": 5 * normal(200)}, np.arange(200).reshape(2, 100)
    model, _ = quantized(EQUALIZED, text, [x] * 2, **weights)
    expected = run(graph(text, **weights), tmp_path, x=x)
    errors = np.take_along_axis(np.abs(run(model, tmp_path, x=x) - expected), (-expected).argsort(), axis=-1)
    assert errors[..., :16].max() < 0.002 and 0.02 < errors[..., 100:].mean() < 0.1
    assert weight_bytes(model) < 0.6 * weights["w"].nbytes


def test_a_rotated_layer_takes_no_tokens_at_all(quantized, tmp_path):
    """As a decoder's cross-attention does after its first step."""
    text = "(float[B, S, 64] x) => (float[B, S, 64] y) { y = MatMul(x, w) }"
    model, _ = quantized(EQUALIZED, text, [row[None] for row in ROWS], w=normal(64, 64))
    assert run(model, tmp_path, x=normal(2, 0, 64)).shape == (2, 0, 64)


@pytest.mark.parametrize("opset", [14, 18])
def test_with_a_scale_for_each_token_no_token_affects_another(opset, tmp_path):
    model = graph(PRODUCT, w=normal(64, 64))
    model.opset_imports[""] = opset
    working, cases = saved_with_cases(model, tmp_path, ROWS)
    quantizer = Quantizer(working, tmp_path / "quantizer", cases.paths("tuning"), 1, Server())
    crowded = np.concatenate([ROWS[0], 1000 * ROWS[1], 0 * ROWS[2]])

    def drift(plan):
        alone, among = (run(quantizer.build(plan), tmp_path, x=x) for x in (ROWS[0], crowded))
        assert np.isfinite(among).all()
        return relative_error(among[:20], alone)

    assert drift(PER_TOKEN) == 0 and drift(DYNAMIC) > 0.5


@pytest.mark.parametrize("gptq", [False, True])
def test_spikes_that_move_from_token_to_token_are_rotated_and_even_inputs_are_not(gptq, quantized):
    text = "(float[N, 256] x) => (float[N, 64] y) { y = MatMul(x, w) }"
    plan, w = replace(PER_TOKEN, gptq=gptq), normal(256, 64)
    even = [normal(100, 256, seed=seed) for seed in range(1, 9)]
    spiky = [row**5 + 1 for row in even]
    assert "MatMul" not in operators(quantized(plan, text, even, w=w)[0])
    rotated, uncalibrated = (quantized(plan, text, rows, w=w) for rows in (spiky, spiky[-1:]))
    assert "MatMul" in operators(rotated[0]) and rotated[1] < 0.6 * uncalibrated[1]


def test_only_a_layer_with_a_few_large_tokens_gets_a_scale_for_each(quantized):
    gain, w = np.array([100, *[1] * 19], np.float32)[:, None], normal(64, 64)
    assert operators(quantized(OUTLIER_AWARE, PRODUCT, w=w)[0]) == operators(
        quantized(DYNAMIC, PRODUCT, w=w)[0]
    )
    text = "(float[N, 64] x) => (float[N, 64] y) { a = Mul(x, gain) b = MatMul(a, w) y = Div(b, gain) }"
    aware, dynamic = (quantized(plan, text, w=w, gain=gain)[1] for plan in (OUTLIER_AWARE, DYNAMIC))
    assert aware < 0.02 < dynamic / 10


def test_smoothquant_scales_an_outlier_channel_and_leaves_even_ones_alone(quantized):
    outlier, w = np.where(np.arange(64) == 5, 200, 1).astype(np.float32), normal(64, 64)
    plain, smoothed = (
        quantized(DYNAMIC, PRODUCT, [row * gain for row in ROWS], w=w / gain[:, None])
        for gain in (outlier**0, outlier)
    )
    assert operators(plain[0])[0] == "DynamicQuantizeLinear" and operators(smoothed[0])[0] == "Mul"
    uncalibrated = quantized(DYNAMIC, PRODUCT, [ROWS[0] * outlier], w=w / outlier[:, None])
    assert smoothed[1] < uncalibrated[1] / 5


def test_smoothing_leaves_a_gelu_as_onnx_runtime_fuses_it(quantized, tmp_path):
    text = """(float[N, 64] x) => (float[N, 64] y) {
        z = Div(x, root) e = Erf(z) f = Add(e, one) g = Mul(x, f) h = Mul(g, half) y = MatMul(h, w)
    }"""
    outlier = np.where(np.arange(64) == 5, 200, 1).astype(np.float32)
    numbers = {name: np.float32(value) for name, value in {"root": 2**0.5, "one": 1, "half": 0.5}.items()}
    rows, w = [row * outlier for row in ROWS], normal(64, 64) / outlier[:, None]
    model, error = quantized(DYNAMIC, text, rows, w=w, **numbers)
    assert as_loaded(model, tmp_path)[:2] == ["Gelu", "Mul"] and error < 0.03


@pytest.mark.parametrize(
    "reader", ["y = MatMul(h, w)", "p = MatMul(h, w) y = Add(p, h)"], ids=["alone", "shared"]
)
def test_4_bits_favour_the_channels_with_large_inputs_and_a_norm_takes_the_scaling(reader, quantized):
    text = f"(float[N, 64] x) => (float[N, 64] y) {{ h = Mul(gain, x) {reader} }}"
    gain = np.where(np.arange(64) % 16 == 5, 30, 1).astype(np.float32)
    (model, scaled), (_, uncalibrated) = (
        quantized(replace(FOUR_BIT, gptq=False), text, rows, w=normal(64, 64), gain=gain)
        for rows in (ROWS, ROWS[-1:])
    )
    assert scaled < uncalibrated / 1.25
    assert operators(model).count("Mul") == (2 if "Add" in reader else 1)


@pytest.mark.parametrize("plan", [DYNAMIC, FOUR_BIT], ids=lambda plan: plan.name)
@pytest.mark.parametrize("order", ["a, b", "b, a"])
def test_products_that_are_only_joined_become_one(plan, order, quantized):
    text = f"""(float[N, 64] x) => (float[N, 96] y) {{
        a = MatMul(x, v) b = MatMul(x, w) y = Concat<axis=-1>({order})
    }}"""
    model, error = quantized(plan, text, v=normal(64, 32), w=normal(64, 64, seed=50))
    assert error < (0.12 if plan is FOUR_BIT else 0.02)
    assert (model.graph.outputs[0].producer().op_type == "Concat") == (order == "b, a")


def test_the_bias_makes_up_for_rounding_on_the_mean_input(quantized):
    rows, plan = [row / 100 + 1 for row in ROWS], replace(FOUR_BIT, gptq=False)
    corrected, uncorrected = (
        quantized(plan, PRODUCT, some, w=normal(64, 64))[1] for some in (rows, rows[-1:])
    )
    assert corrected < uncorrected / 5


def test_gptq_loses_less_on_correlated_inputs(quantized):
    rows = [row[:, :8] @ normal(8, 64) for row in ROWS]
    nearest, gptq = (
        quantized(replace(FOUR_BIT, gptq=flag), PRODUCT, rows, w=normal(64, 64, seed=99))[1]
        for flag in (False, True)
    )
    assert gptq < nearest / 2


@pytest.mark.parametrize(
    "plan", [DYNAMIC, replace(STATIC, gptq=True), WEIGHT_ONLY], ids=lambda plan: plan.name
)
def test_a_convolution_over_time_is_a_product_on_windows(plan, quantized):
    text = "(float[N, 16, T] x) => (float[N, 24, U] y) { y = Conv<strides=[2], pads=[1, 2]>(x, w, b) }"
    rows = [normal(2, 16, length, seed=length) for length in range(50, 60)]
    model, error = quantized(plan, text, rows, w=normal(24, 16, 3), b=normal(24))
    in_integers = {"MatMulInteger", "MatMulIntegerToFloat"} & set(operators(model))
    assert bool(in_integers) == (plan is not WEIGHT_ONLY) and 0 < error < 0.025


def test_a_residual_cnn_is_calibrated_on_rows_of_different_sizes_and_a_layer_can_stay_float(quantized):
    text = """(float[N, 4, H, W] x) => (float[N, 8, A, B] y) {
        a = Conv(x, first) r = Relu(a) p = MaxPool<kernel_shape=[2, 2]>(r)
        c = Conv<group=2, pads=[1, 1, 1, 1]>(p, second, b) s = Add(c, p) y = Relu(s)
    }"""
    weights = {"first": normal(8, 4, 3, 3), "second": normal(8, 4, 3, 3, seed=1) / 6, "b": normal(8)}
    rows = [normal(1, 4, size, 30, seed=size) for size in range(30, 40)]
    whole, error = quantized(STATIC, text, rows, **weights)
    partial, less = quantized(STATIC.overriding({"first": Precision.FLOAT}), text, rows, **weights)
    assert 0 < less < error < 0.03
    assert "first" in partial.graph.initializers and "first" not in whole.graph.initializers


def test_layers_that_share_an_input_are_one_block_and_a_small_head_is_none(tmp_path):
    text = """(float[N, 64] x) => (float[N, 2] y) {
        q = MatMul(x, query) k = MatMul(x, key) s = Mul(q, k) y = MatMul(s, head)
    }"""
    model = graph(text, query=normal(64, 64), key=normal(64, 64), head=normal(64, 2))
    quantizer = Quantizer(saved_with_cases(model, tmp_path)[0], tmp_path / "quantizer", [], 1, Server())
    assert list(quantizer.blocks) == ["query, key"]
    assert (
        operators(quantizer.build(Plan("", {"linear": Precision.DYNAMIC}))).count("DynamicQuantizeLinear")
        == 1
    )


def test_weight_only_leaves_small_layers_at_either_end_in_floats(tmp_path):
    text = """(float[N, 16] x) => (float[N, 16] y) {
        a = MatMul(x, first) b = MatMul(a, up) c = MatMul(b, wide) d = MatMul(c, down) y = MatMul(d, last)
    }"""
    shapes = {"first": (16, 64), "up": (64, 256), "wide": (256, 512), "down": (512, 16), "last": (16, 16)}
    model = graph(text, **{name: normal(*shape) for name, shape in shapes.items()})
    quantizer = Quantizer(saved_with_cases(model, tmp_path)[0], tmp_path / "quantizer", [], 1, Server())
    assert weight_only(quantizer).overrides == {"first": Precision.FLOAT} and "down" in quantizer.blocks


def test_a_plans_title_names_gptq_and_mixed_precision():
    mixed = replace(DYNAMIC, gptq=True).overriding(dict.fromkeys("abc", Precision.FLOAT))
    assert (DYNAMIC.title, mixed.title) == ("dynamic", "dynamic, GPTQ, 3 at higher precision")


def in_half(text, rows, folder, **weights):
    typed = ir.passes.common.ShapeInferencePass()(graph(text, **weights)).model
    working, cases = saved_with_cases(typed, folder, rows[:-1], rows[-1:])
    model, _ = to_half(working / "plain.onnx", cases.paths("tuning"), 1)
    types = {node.op_type: node.outputs[0].dtype for node in model.graph}
    error = relative_error(run(model, folder, x=rows[-1]), run(graph(text, **weights), folder, x=rows[-1]))
    save_graph(model, folder / "half.onnx")
    return types, error, range_figure(folder / "half.onnx", cases.paths("held-out"), 1)


def test_fp16_keeps_a_handwritten_norm_of_large_activations_in_fp32(tmp_path):
    text = """(float[N, 64] x) => (float[N, 64] y) {
        h = MatMul(x, w) square = Mul(h, h) mean = ReduceMean(square) safe = Add(mean, epsilon)
        root = Sqrt(safe) y = Div(h, root)
    }"""
    types, error, check = in_half(
        text, ROWS, tmp_path, w=40 * normal(64, 64), epsilon=np.float32(1e-12).reshape(())
    )
    assert types["MatMul"] == types["Div"] == ir.DataType.FLOAT16
    assert types["Mul"] == types["Add"] == ir.DataType.FLOAT
    assert 0 < error < 2e-3 and check.passed


def test_fp16_keeps_a_weight_beyond_its_range(tmp_path):
    w, rows = normal(64, 64), [row * (np.arange(64) > 0).astype(np.float32) for row in ROWS]
    w[0, 0] = 100_000
    assert in_half(PRODUCT, rows, tmp_path, w=w)[0]["MatMul"] == ir.DataType.FLOAT


def test_an_overflow_that_the_cpu_hides_fails_the_range_check(tmp_path):
    text = "(float[N, 64] x) => (float[N, 64] y) { h = MatMul(x, w) y = Div(h, ten) }"
    check = in_half(
        text, [*ROWS, 5000 * ROWS[0]], tmp_path, w=normal(64, 64), ten=np.float32(10).reshape(())
    )[2]
    assert not check.passed


@pytest.mark.parametrize(
    ("plan", "target", "root", "approximated"),
    [
        (DYNAMIC, Web, 2**0.5, True),
        (DYNAMIC, Web, 2, False),
        (WEIGHT_ONLY, Web, 2**0.5, False),
        (DYNAMIC, Server, 2**0.5, False),
    ],
)
def test_only_a_true_gelu_beside_integer_products_on_the_web_is_approximated(
    plan, target, root, approximated, quantized
):
    text = """(float[N, 64] x) => (float[N, 64] y) <float[N, 64] h> {
        h = MatMul(x, w) scaled = Div(h, root) erf = Erf(scaled) gate = Add(erf, one)
        gated = Mul(h, gate) y = Mul(gated, half)
    }"""
    numbers = {name: np.array(it, np.float32) for name, it in {"root": root, "one": 1, "half": 0.5}.items()}
    model, error = quantized(plan, text, target=target, w=normal(64, 64) / 8, **numbers)
    assert {"Erf", "FastGelu"} & set(operators(model)) == {"FastGelu" if approximated else "Erf"}
    assert error < 0.02


def test_an_activation_of_one_value_is_calibrated(quantized):
    text = "(float[1, 64, 8, 8] x) => (float[1, 1, 1, 1] y) { y = Conv(x, w) }"
    rows = [np.abs(normal(1, 64, 8, 8, seed=seed)) for seed in range(6)]
    model, error = quantized(DYNAMIC, text, rows, w=np.abs(normal(1, 64, 8, 8)))
    assert error < 0.05 and operators(model) != ["Conv"]


@pytest.mark.parametrize("attributes", ["strides=[2]", "pads=[1, 1]"])
@pytest.mark.parametrize("channels", [64, 20])
def test_a_quiet_window_is_as_exact_as_a_loud_one(attributes, channels, quantized):
    text = f"""(float[N, {channels}, T] x) => (float[N, 48, F] y) {{
        c = Conv<{attributes}>(x, w) y = LpNormalization<axis=1>(c)
    }}"""
    loudness = np.repeat(np.float32([1, 1e-4]), 30)
    rows = [np.abs(normal(2, channels, 60, seed=seed)) * loudness for seed in range(6)]
    (_, one_scale), (model, error) = (
        quantized(plan, text, rows, w=normal(48, channels, 3, seed=9)) for plan in (DYNAMIC, EQUALIZED)
    )
    assert "Conv" not in operators(model) and error < 0.02 and one_scale > 0.3


def test_equalizing_lowers_the_error_where_channels_differ_in_size(quantized):
    sizes = np.exp(0.7 * normal(64, seed=20))
    rows, w = [row * sizes for row in ROWS], normal(64, 64) / sizes[:, None]
    plain, equalized = (
        quantized(replace(it, gptq=False), PRODUCT, rows, w=w)[1] for it in (PER_TOKEN, EQUALIZED)
    )
    assert equalized < 0.7 * plain
