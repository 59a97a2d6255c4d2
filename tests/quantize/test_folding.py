import numpy as np
import onnx_ir as ir
import pytest

from onnxship.core.graph_editing import tidy
from onnxship.quantize.recipes.folding import fold_factors
from support.graphs import graph, normal, operators, run

NORM = "normed = LayerNormalization(x, gain, bias)"
SCALED = "scaled = Mul(x, gain) shifted = Add(scaled, bias)"
WIDE = "twice = Concat<axis=-1>(x, x) wide = Mul(twice, gains) a, b = Split<axis=-1, num_outputs=2>(wide)"


@pytest.mark.parametrize(
    ("making", "folds"),
    [
        (f"{NORM} given = Mul(x, normed)", True),
        (f"{SCALED} gate = Sigmoid(x) given = Mul(shifted, gate)", True),
        (f"{WIDE} gate = Relu(a) given = Mul(gate, b)", True),
        (f"{NORM} rows = Flatten<axis=2>(normed) given = Gather(rows, places)", True),
        (f"{NORM} given = Gather<axis=2>(normed, features)", False),
        (f"{NORM} given = Mul(normed, normed)", False),
        (f"{NORM} given = Add(normed, x)", False),
        (f"{NORM} gate = Sigmoid(normed) given = Mul(normed, gate)", False),
        (f"{SCALED} given = Erf(shifted)", False),
        ("given = LayerNormalization<axis=1>(x, gain)", False),
    ],
)
def test_factors_move_back_through_what_is_linear_in_each_feature(making, folds, tmp_path):
    constants = {
        "gain": normal(8),
        "bias": normal(8, seed=1),
        "gains": normal(16),
        "factors": normal(8, seed=2),
    }
    indices = {"places": np.array([[2, 0, 1]]), "features": np.arange(8)[::-1].copy()}
    text = f"""(float[1, 3, 8] x) => (float[1, 3, 8] y) {{
        {making} smooth = Mul(given, factors) y = Neg(smooth)
    }}"""
    model = ir.passes.common.ShapeInferencePass()(graph(text, **constants, **indices)).model
    model.graph.initializers["factors"].name = "weight.factors"
    x, before = normal(1, 3, 8, seed=3), operators(model).count("Mul")
    expected = run(model, tmp_path, x=x)

    fold_factors(model.graph)

    tidy(model)
    assert operators(model).count("Mul") == before - folds
    np.testing.assert_allclose(run(model, tmp_path, x=x), expected, atol=1e-5)
