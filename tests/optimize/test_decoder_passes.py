from itertools import pairwise

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from onnxship.core.graph_editing import END, tidy
from onnxship.core.graph_files import save_graph
from onnxship.gate.cases import read_case
from onnxship.optimize.exact import load_with
from onnxship.optimize.passes.cached_attention import FuseCachedAttention
from onnxship.optimize.passes.fusion import FuseAttention
from onnxship.optimize.passes.grouped_attention import StackQueryHeads
from onnxship.optimize.passes.last_logits import KeepLastLogits
from onnxship.optimize.passes.residual_norms import FuseResidualNorms
from onnxship.optimize.passes.rotation import FuseRotation
from onnxship.runtimes.onnx_runtime import Session
from support.graphs import as_loaded, graph, normal, operators, run
from support.steps import Steps

ROTATION, LAST_LOGITS = FuseRotation.name, KeepLastLogits.name
CACHED, RESIDUALS = FuseCachedAttention.name, FuseResidualNorms.name


def with_shapes(text, **constants):
    model = graph(text, **{name: np.array(value) for name, value in constants.items()})
    return ir.passes.common.ShapeInferencePass()(model).model


@pytest.mark.parametrize(("axis", "stacked"), [(2, True), (1, False)])
def test_queries_are_stacked_only_where_neighbours_share_a_head(axis, stacked, tmp_path):
    text = """(float[2, 6, S, 4] q, float[2, 2, 5, 4] k) => (float[2, 6, S, 5] y, float[2, 2, 5, 4] present) {
        present = Identity(k) spread = Unsqueeze(present, axis) copies = Expand(spread, wide)
        repeated = Reshape(copies, flat) keys = Transpose<perm=[0, 1, 3, 2]>(repeated) y = MatMul(q, keys)
    }"""
    wide = [2, 2, 3, 5, 4] if stacked else [2, 3, 2, 5, 4]
    model = with_shapes(text, axis=[axis], wide=wide, flat=[2, 6, 5, 4])
    q, k = normal(2, 6, 3, 4), normal(2, 2, 5, 4, seed=1)
    repeated = k.repeat(3, axis=1) if stacked else np.tile(k, (1, 3, 1, 1))

    assert StackQueryHeads.rule(remove_nodes=False).apply_to_model(model) == stacked

    tidy(model)
    assert ("Expand" not in operators(model)) == stacked
    ir.save(model, tmp_path / "model.onnx")
    given = Session(tmp_path / "model.onnx", 1)({"q": q, "k": k})["y"]
    np.testing.assert_allclose(given, q @ repeated.swapaxes(2, 3), atol=1e-5)


ROTATED = """(float[B, 3, S, 8] x, float[A, 1, S, 8] cos, float[A, 1, S, 8] sin) => (float[B, 3, S, 8] y) {
    low = Slice(x, zero, half, last) high = Slice(x, half, end, last) minus = Neg(high)
    swapped = Concat<axis=-1>(minus, low) straight = Mul(x, cos) turned = Mul(swapped, sin)
    y = Add(straight, turned)
}"""


@pytest.mark.parametrize("rows_of_angles", [1, 2])
def test_a_rotation_is_fused_whether_or_not_the_rows_share_their_positions(rows_of_angles, tmp_path):
    model = with_shapes(ROTATED, zero=[0], half=[4], end=[END], last=[3])
    angles = np.tile(normal(rows_of_angles, 1, 5, 4, seed=1), 2)
    inputs = {"x": normal(2, 3, 5, 8), "cos": np.cos(angles), "sin": np.sin(angles)}
    expected = run(model, tmp_path, **inputs)

    assert FuseRotation()(model).modified and "Neg" not in operators(model)

    np.testing.assert_allclose(run(model, tmp_path, **inputs), expected, atol=1e-5)


def test_a_rotation_between_two_transposes_runs_without_them(tmp_path):
    text = ROTATED.replace("float[B, 3, S, 8] x", "float[B, S, 3, 8] given").replace(
        "3, S, 8] y", "S, 3, 8] y"
    )
    text = text.replace("low =", "x = Transpose<perm=[0, 2, 1, 3]>(given) low =")
    text = text.replace("y = Add", "z = Add").replace("}", "y = Transpose<perm=[0, 2, 1, 3]>(z) }")
    model = with_shapes(text, zero=[0], half=[4], end=[END], last=[3])
    angles = np.tile(normal(1, 1, 5, 4, seed=1), 2)
    inputs = {"given": normal(2, 5, 3, 8), "cos": np.cos(angles), "sin": np.sin(angles)}
    expected = run(model, tmp_path, **inputs)

    assert FuseRotation()(model).modified and "Transpose" not in as_loaded(model, tmp_path)

    np.testing.assert_allclose(run(model, tmp_path, **inputs), expected, atol=1e-5)


def test_uneven_halves_are_no_rotation():
    assert not FuseRotation()(with_shapes(ROTATED, zero=[0], half=[3], end=[END], last=[3])).modified


def test_fused_attention_keeps_an_output_with_one_row_a_token(tmp_path):
    text = """(float[2, 5, 8] x) => (float[10, 8] y) {
        by_head = Reshape(x, heads) q = Transpose<perm=[0, 2, 1, 3]>(by_head)
        k_heads = Reshape(x, heads) k = Transpose<perm=[0, 2, 1, 3]>(k_heads)
        v_heads = Reshape(x, heads) v = Transpose<perm=[0, 2, 1, 3]>(v_heads)
        keys = Transpose<perm=[0, 1, 3, 2]>(k) scores = MatMul(q, keys) weights = Softmax<axis=-1>(scores)
        mixed = MatMul(weights, v) by_token = Transpose<perm=[0, 2, 1, 3]>(mixed) y = Reshape(by_token, rows)
    }"""
    model, x = with_shapes(text, heads=[2, 5, 2, 4], rows=[-1, 8]), normal(2, 5, 8)
    expected = run(model, tmp_path, x=x)

    assert FuseAttention()(model).modified and operators(model).count("MultiHeadAttention") == 1

    np.testing.assert_allclose(run(model, tmp_path, x=x), expected, atol=1e-5)


def test_the_passes_find_a_real_decoders_norms_rotation_and_shared_heads(tiny, tmp_path):
    steps = Steps.of(tiny("windowed_writer"), max_samples=24, threads=1)
    model = ir.load(steps.optimized.plain("model"))

    assert steps.optimized.graphs["model"].passes == [ROTATION, LAST_LOGITS]
    assert [user.op_type for user in model.graph.outputs[2].consumers()] == ["MatMul"]
    assert as_loaded(model, tmp_path).count("SimplifiedLayerNormalization") == 3


@pytest.fixture
def decoder_with(tiny, tmp_path):
    """The file of a decoder with these passes, and a prompt in a batch that is padded on the left."""

    def make(*passes, **options):
        steps = Steps.of(tiny("windowed_writer"), max_samples=24, threads=1, **options)
        assert set(passes) <= set(steps.optimized.graphs["model"].passes)
        model = load_with(steps.optimized.working("model"), passes)
        save_graph(model, path := tmp_path / f"{len(passes)}.onnx")
        return path, read_case(steps.exported.cases("model").paths("ragged")[0]).inputs

    return make


def test_a_caller_gets_all_logits_unless_it_asks_for_the_last(decoder_with):
    (plain, inputs), (keeping, _) = decoder_with(), decoder_with(LAST_LOGITS)
    expected, session = Session(plain, 1)(inputs)["logits"], Session(keeping, 1)

    assert session.inputs == Session(plain, 1).inputs
    np.testing.assert_allclose(session(inputs)["logits"], expected, atol=1e-5)
    last = session(inputs | {"logits_to_keep": np.array([2])})["logits"]
    np.testing.assert_allclose(last, expected[:, -2:], atol=1e-5)


def test_fused_attention_writes_into_one_buffer_with_padding_and_a_window(decoder_with):
    (plain, inputs), (fused, _) = decoder_with(), decoder_with(ROTATION, CACHED, RESIDUALS, target="genai")
    expected, mask = Session(plain, 1)(inputs)["logits"], inputs["attention_mask"]
    session = onnxruntime.InferenceSession(fused)
    binding, logits = session.io_binding(), []
    buffers = [onnxruntime.OrtValue.ortvalue_from_numpy(np.ones((3, 2, 64, 8), np.float32)) for _ in range(2)]
    binding.bind_output("logits")
    for part, buffer in zip(("key", "value"), buffers, strict=True):
        binding.bind_ortvalue_input(f"past_key_values.0.{part}", buffer)
        binding.bind_ortvalue_output(f"present.0.{part}", buffer)

    for start, end in pairwise([0, 30, 31, mask.shape[1]]):
        for name, first in (("input_ids", start), ("position_ids", start), ("attention_mask", 0)):
            binding.bind_cpu_input(name, inputs[name][:, first:end].copy())
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        logits.append(binding.copy_outputs_to_cpu()[0])

    assert not mask.all() and "Softmax" not in operators(ir.load(fused))
    np.testing.assert_allclose(np.concatenate(logits, axis=1)[mask > 0], expected[mask > 0], atol=1e-4)
