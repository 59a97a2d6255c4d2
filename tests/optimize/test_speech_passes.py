import numpy as np
import onnx_ir as ir
import pytest

from onnxship.optimize.cleaning import clean
from onnxship.optimize.passes.waveform_product import WaveformProduct
from support.graphs import graph, normal, operators, run
from support.steps import Steps

NORMED = "c = Conv<strides=[5]>(x, w, b) y = InstanceNormalization(c, gain, shift)"


def front_end(nodes, width=10):
    weights = {
        "w": normal(8, 1, width),
        "b": normal(8),
        "gain": normal(8, seed=1),
        "shift": normal(8, seed=2),
    }
    return graph(f"(float[N, 1, T] x) => (float[N, 8, F] y) {{ {nodes} }}", **weights)


def test_the_fp32_file_has_no_empty_mask_and_its_group_norm_is_one_operator(tiny):
    steps = Steps.of(tiny("transcriber"))
    plain = ir.load(steps.optimized.plain("model")).graph
    (norm,) = (node for node in plain if node.op_type == "InstanceNormalization")

    assert "Where" in operators(ir.load(steps.exported.graph("model")))
    assert "Where" not in [node.op_type for node in plain]
    assert [node.op_type for node in norm.predecessors() if node.op_type != "Constant"] == ["Conv"]
    assert steps.verdict("fp32").passed


@pytest.mark.parametrize(("first", "stays"), [(0, False), (-1, True)])
def test_a_mask_stays_if_it_hides_a_position(first, stays, tmp_path):
    text = """(float[N, T] x) => (float[N, T] y) {
        shape = Shape(x) length = Gather(shape, one) end = Add(length, first) places = Range(first, end, one)
        shown = GreaterOrEqual(places, zero) all = Expand(shown, shape) mask = Where(all, nothing, far)
        y = Add(x, mask)
    }"""
    numbers = {"first": first, "zero": 0, "one": 1, "nothing": np.float32(0), "far": np.float32(-1e9)}
    model, x = graph(text, **{name: np.array(it) for name, it in numbers.items()}), normal(2, 5)
    expected = run(model, tmp_path, x=x)

    clean(model)

    assert ("Where" in operators(model)) == stays
    np.testing.assert_array_equal(run(model, tmp_path, x=x), expected)


@pytest.mark.parametrize("nodes", [NORMED, "y = Conv<strides=[5]>(x, w, b)", "y = Conv<strides=[5]>(x, w)"])
@pytest.mark.parametrize("samples", [15, 403])
def test_a_waveforms_convolution_is_a_product_with_the_same_answers(nodes, samples, tmp_path):
    model, x = front_end(nodes), normal(3, 1, samples) * np.float32([[[1]], [[0.01]], [[0]]])
    expected = run(model, tmp_path, x=x)

    assert WaveformProduct()(model).modified

    assert not {"Conv", "InstanceNormalization"} & set(operators(model))
    np.testing.assert_allclose(run(model, tmp_path, x=x), expected, atol=2e-4)


def test_the_folded_norm_is_right_for_a_filter_that_takes_away_nearly_all_of_a_loud_hum(tmp_path):
    model, times = front_end(NORMED), np.arange(16000)
    kernel = np.diff(normal(8, 1, 8), n=2, prepend=np.zeros((8, 1, 2)), append=np.zeros((8, 1, 2)))
    model.graph.initializers["w"].const_value = ir.tensor(kernel.astype(np.float32))
    x = (100 * np.sin(times / 50) + 0.01 * normal(16000))[None, None].astype(np.float32)
    expected = run(model, tmp_path, x=x)

    WaveformProduct()(model)

    np.testing.assert_allclose(run(model, tmp_path, x=x), expected, atol=0.02)


@pytest.mark.parametrize(
    "attributes", ["strides=[5], pads=[2, 2]", "strides=[5], dilations=[2]", "strides=[1]"]
)
def test_other_convolutions_stay(attributes):
    assert not WaveformProduct()(front_end(f"y = Conv<{attributes}>(x, w)")).modified
