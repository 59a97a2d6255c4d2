import numpy as np
import pytest

from onnxship.gate.cases import Case, Cases
from onnxship.graph_files import save_graph
from onnxship.recipes.choice import Ingredients, NotApplicable, make_variant
from support.graphs import graph, normal, operators, relative_error, run

PRODUCT = "(float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }"
CONVOLUTION = "(float[N, 4, T] x) => (float[N, 8, U] y) { c = Conv(x, w) y = Relu(c) }"


@pytest.fixture
def int8(tmp_path):
    def make(model, tuning=()):
        save_graph(model, path := tmp_path / "model.onnx")
        cases = Cases(tmp_path / "cases")
        for number, x in enumerate(tuning):
            cases.add(number, Case.of("tuning", {"x": x}, {}, {}))
        return make_variant("int8", Ingredients(path, path, cases, tmp_path))

    return make


def test_weights_and_inputs_at_their_maximum_do_not_saturate(int8, tmp_path):
    model, recipe = int8(graph(PRODUCT, w=np.ones((64, 64), np.float32)))

    np.testing.assert_allclose(run(model, tmp_path, x=np.ones((3, 64), np.float32)), 64, rtol=1e-5)
    integers = [
        value.const_value.numpy() for value in model.graph.initializers.values() if value.dtype.is_integer()
    ]
    assert 2 * 255 * int(integers[0].max()) < 2**15
    assert recipe.converted > 0.95


def test_a_gemm_keeps_its_bias_and_its_transposed_weight(int8, tmp_path):
    w, b, x = normal(32, 64), normal(32), normal(3, 64, seed=1)
    model, _ = int8(graph("(float[N, 64] x) => (float[N, 32] y) { y = Gemm<transB=1>(x, w, b) }", w=w, b=b))
    assert "MatMulInteger" in operators(model)
    assert relative_error(run(model, tmp_path, x=x), x @ w.T + b) < 0.02


def test_one_large_row_does_not_spoil_the_rest_of_a_table(int8, tmp_path):
    table = normal(50, 64)
    table[7] *= 1000
    table[8] = 0
    model, _ = int8(graph("(int64[N] x) => (float[N, 64] y) { y = Gather(w, x) }", w=table))
    assert relative_error(run(model, tmp_path, x=np.arange(8, 50)), table[8:]) < 0.01


def test_a_graph_without_weights_gives_no_file(int8):
    with pytest.raises(NotApplicable, match="nothing to quantize"):
        int8(graph("(float[N] x) => (float[N] y) { y = Relu(x) }"))


def test_a_convolution_is_calibrated_on_rows_of_different_lengths(int8, tmp_path):
    rows = [normal(1, 4, length, seed=length) for length in range(50, 60)]
    expected = run(graph(CONVOLUTION, w=normal(8, 4, 3)), tmp_path, x=rows[0])

    model, recipe = int8(graph(CONVOLUTION, w=normal(8, 4, 3)), rows)

    assert (recipe.name, recipe.details["calibration_rows"]) == ("static", 10)
    assert 0 < relative_error(run(model, tmp_path, x=rows[0]), expected) < 0.05


def test_held_out_rows_never_calibrate(int8):
    with pytest.raises(NotApplicable, match="rows of its own"):
        int8(graph(CONVOLUTION, w=normal(8, 4, 3)))
