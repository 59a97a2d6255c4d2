"""The passes that spare an input without padding its mask, and a prompt its mask and its logits."""

from itertools import pairwise

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import transformers as hf

from onnxship.core.graph_files import save_graph
from onnxship.gate.cases import PROBES, read_case
from onnxship.optimize.cleaning import clean
from onnxship.optimize.exact import load_with
from onnxship.optimize.passes.masks import vanishes
from onnxship.quantize.recipes.layers import find_blocks
from onnxship.runtimes.onnx_runtime import Session
from support.checkpoints import SMALL, VOCABULARY, save_text
from support.graphs import as_loaded, graph, normal, operators, run
from support.steps import Steps

SHORTCUT, NO_MASK, LAST_LOGITS = "unpadded shortcut", "causal mask dropped", "last logits by default"
LENGTH = 24
MASKS = {
    "one row": ["1" * 24],
    "full rows": ["1" * 24] * 3,
    "padded on the right": ["1" * 24, "1" * 5 + "0" * 19],
    "padded on the left": ["0" * 19 + "1" * 5, "1" * 24, "0" + "1" * 23],
    "with holes": ["1" * 4 + "0" * 9 + "1" * 11, "10" * 11 + "11"],
}


def fed(rows):
    mask = np.array([[int(digit) for digit in row] for row in rows])
    tokens = np.random.default_rng(0).integers(5, len(VOCABULARY), mask.shape)
    positions = (mask.cumsum(axis=1) - 1).clip(min=0)
    return {
        "input_ids": tokens,
        "attention_mask": mask,
        "token_type_ids": 0 * mask,
        "position_ids": positions,
    }


def with_all_passes(steps, folder, but=None):
    model = load_with(steps.optimized.working("model"), {*steps.optimized.graphs["model"].passes} - {but})
    save_graph(model, folder / "model.onnx")
    return model, folder / "model.onnx"


def ways(model, name):
    return [node.attributes[name].as_graph() for node in model.graph if node.op_type == "If"]


@pytest.fixture(scope="module")
def windowed_encoder(tmp_path_factory):
    """Its first and last layers see all tokens, the middle one a window, and each has joined weights."""
    ends = dict.fromkeys(("bos_token_id", "cls_token_id", "eos_token_id", "sep_token_id"), 2)
    sizes = SMALL | {"num_hidden_layers": 3, "local_attention": 8, "global_attn_every_n_layers": 2}
    config = hf.ModernBertConfig(
        vocab_size=len(VOCABULARY), max_position_embeddings=64, pad_token_id=0, **ends, **sizes
    )
    save_text(hf.ModernBertModel(config), folder := tmp_path_factory.mktemp("windowed") / "encoder")
    return Steps.of(folder, max_samples=24, threads=1)


@pytest.fixture
def encoder(request, tiny):
    is_own = request.param == "windowed_encoder"
    return request.getfixturevalue(request.param) if is_own else Steps.of(tiny(request.param))


@pytest.mark.parametrize("encoder", ["classifier", "tagger", "windowed_encoder"], indirect=True)
def test_both_ways_give_the_plain_graphs_answers(encoder, tmp_path):
    plain, branching = Session(encoder.optimized.plain("model"), 1), with_all_passes(encoder, tmp_path)[1]
    assert SHORTCUT in encoder.optimized.graphs["model"].passes
    for rows in MASKS.values():
        inputs = fed(rows)
        expected, given = (it(inputs)[plain.outputs[0]] for it in (plain, Session(branching, 1)))
        real = inputs["attention_mask"] == 1
        real = real if expected.ndim == 3 else real[:, 0]
        np.testing.assert_allclose(given[real], expected[real], atol=1e-4)


def test_without_padding_only_attention_runs_and_no_mask_is_made(tiny, tmp_path):
    model, _ = with_all_passes(Steps.of(tiny("tagger")), tmp_path)
    stand_in, (attention,) = ways(model, "then_branch")

    assert [node.op_type for node in stand_in] == ["Constant"] and "GatherND" not in operators(model)
    assert attention.op_type == "MultiHeadAttention" and len([*filter(None, attention.inputs)]) == 3


def test_the_gate_has_a_batch_that_takes_the_shortcut(tiny):
    cases = Steps.of(tiny("tagger")).exported.cases("model")
    masks = [read_case(path).inputs["attention_mask"] for path in cases.paths(*PROBES)]
    assert any(len(mask) > 1 and mask.all() for mask in masks)


def test_a_file_with_the_shortcut_can_be_turned_into_fp16(tiny):
    made = Steps.of(tiny("tagger"), variants="q4f16", search_seconds=0).candidates
    candidate, inputs = made.candidates[0], fed(MASKS["padded on the right"])
    assert SHORTCUT in candidate.recipe.passes
    assert np.isfinite(Session(made.folder / candidate.file, 1)(inputs)["logits"]).all()


def test_a_window_keeps_its_mask_and_no_weight_is_in_a_branch(windowed_encoder, tmp_path):
    model, _ = with_all_passes(windowed_encoder, tmp_path)
    inside = [node for name in ("then_branch", "else_branch") for way in ways(model, name) for node in way]
    unpadded = [
        node for way in ways(model, "then_branch") for node in way if node.op_type.startswith("Multi")
    ]

    assert [len([*filter(None, node.inputs)]) for node in unpadded] == [3, 4, 3]
    assert not {"MatMul", "Transpose", "Split"} & {node.op_type for node in inside}
    assert "Split" not in as_loaded(model, tmp_path)


def test_the_parts_of_a_joined_weight_are_one_block_under_its_name(windowed_encoder):
    blocks = find_blocks(ir.load(windowed_encoder.optimized.plain("model")).graph)
    sizes = {name: len(block.layers) for name, block in blocks.items() if "layers.1." in name}
    assert list(sizes.values()) == [3, 1, 2, 1] and next(iter(sizes)).endswith("layers.1.attn.Wqkv")


@pytest.mark.parametrize(("ending", "products"), [("y = Mul(a, b)", 2), ("c = Mul(a, b) y = Add(c, d)", 1)])
def test_a_product_is_parted_with_its_bias_unless_its_whole_output_is_read(ending, products, tmp_path):
    text = f"""(float[B, S, 8] x) => (float[B, S, 8] y) {{
        product = MatMul(x, w) both = Add(product, bias) a, b = Split<axis=-1, num_outputs=2>(both)
        d = ReduceMax(both) {ending}
    }}"""
    model, x = graph(text, w=normal(8, 16), bias=normal(16, seed=1)), normal(2, 3, 8)
    expected = run(model, tmp_path, x=x)

    clean(model)

    assert operators(model).count("MatMul") == products
    np.testing.assert_allclose(run(model, tmp_path, x=x), expected, atol=1e-5)


def test_one_weight_may_be_cut_in_two_ways(tmp_path):
    text = """(float[B, S, 8] x) => (float[B, S, 16] y) {
        one = MatMul(x, w) a, b = Split<axis=-1>(one, halves)
        minus = Neg(x) other = MatMul(minus, w) c, d = Split<axis=-1>(other, uneven)
        y = Concat<axis=-1>(c, a, c)
    }"""
    model, x = (
        graph(text, w=normal(8, 16), halves=np.array([8, 8]), uneven=np.array([4, 12])),
        normal(2, 3, 8),
    )
    expected = run(model, tmp_path, x=x)

    clean(model)

    assert "Split" not in operators(model)
    np.testing.assert_allclose(run(model, tmp_path, x=x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("making", "idle"),
    [
        ("off = Sub(one, real) y = Mul(off, huge)", True),
        ("on = Cast<to=9>(real) y = Where(on, zero, huge)", True),
        ("on = Cast<to=9>(real) y = Where(on, x, huge)", False),
        ("off = Sub(one, real) hidden = Mul(off, huge) y = Sub(hidden, x)", False),
        ("y = Mul(real, huge)", False),
    ],
)
def test_a_bias_is_dropped_only_if_padding_alone_makes_it(making, idle):
    text = f"""(int64[B, S] attention_mask, float[B, S] x) => (float[B, S] y) {{
        real = Cast<to=1>(attention_mask) {making}
    }}"""
    numbers = {name: np.array(it, np.float32) for name, it in {"zero": 0, "one": 1, "huge": -1e9}.items()}
    assert vanishes(graph(text, **numbers).graph.outputs[0]) == idle


@pytest.fixture
def writer(tiny):
    return Steps.of(tiny("writer"), target="genai", max_samples=24, threads=1)


def test_a_decoder_with_a_window_keeps_its_mask(writer, tiny):
    windowed = Steps.of(tiny("windowed_writer"), target="genai", max_samples=24, threads=1)
    assert [NO_MASK in it.optimized.graphs["model"].passes for it in (writer, windowed)] == [True, False]


@pytest.mark.parametrize("one_buffer", [False, True])
@pytest.mark.parametrize("rows", MASKS.values(), ids=MASKS)
def test_without_a_mask_padding_may_be_anywhere_and_in_any_step(rows, one_buffer, writer, tmp_path):
    model, path = with_all_passes(writer, tmp_path, but=LAST_LOGITS)
    inputs, cache = fed(rows), writer.exported.pipeline.decoding.empty_cache(len(rows))
    expected = Session(writer.optimized.plain("model"), 1)(inputs | cache)["logits"]
    room = ((0, 0), (0, 0), (0, LENGTH * one_buffer), (0, 0))
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(np.pad(it, room)) for name, it in cache.items()}
    session, logits = onnxruntime.InferenceSession(path), []

    for start, end in pairwise([0, 10, 11, 12, LENGTH]):
        (binding := session.io_binding()).bind_output("logits")
        for name, first in (("input_ids", start), ("position_ids", start), ("attention_mask", 0)):
            binding.bind_cpu_input(name, inputs[name][:, first:end].copy())
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
            present = name.replace("past_key_values", "present")
            binding.bind_ortvalue_output(present, value) if one_buffer else binding.bind_output(present)
        session.run_with_iobinding(binding)
        own, *presents = binding.get_outputs()
        logits.append(own.numpy().copy())
        values = values if one_buffer else dict(zip(values, presents, strict=True))

    real, given = inputs["attention_mask"] == 1, np.concatenate(logits, axis=1)
    assert "Where" not in operators(model) and np.isfinite(given).all()
    np.testing.assert_allclose(given[real], expected[real], atol=1e-4)


@pytest.mark.parametrize("rows", MASKS.values(), ids=MASKS)
def test_by_default_a_prompt_gets_the_logits_of_each_rows_last_real_token(rows, writer, tmp_path):
    model, path = with_all_passes(writer, tmp_path)
    inputs = fed(rows) | writer.exported.pipeline.decoding.empty_cache(len(rows))
    expected = Session(writer.optimized.plain("model"), 1)(inputs)["logits"]

    given = Session(path, 1)(inputs)["logits"]

    assert LAST_LOGITS in writer.optimized.graphs["model"].passes and model.graph.outputs[0].shape[1] == 1
    last = [expected[[number], row.rindex("1")] for number, row in enumerate(rows)]
    np.testing.assert_allclose(given, last, atol=1e-4)
