"""A mutation test of the gate: files that passed are damaged in many ways, and each must then be refused."""

import shutil
from functools import cache

import onnx
import pytest

from onnxship.gate.cases import read_case
from onnxship.quantize.record import Candidate
from onnxship.verify.record import VerifySettings
from onnxship.verify.verifier import Verifier
from support.damage import (
    NEGATED_IF,
    above,
    at_place,
    damage_input,
    damage_output,
    negate_weight,
    reversed_along,
)
from support.steps import Steps

CLASSIFIER, EMBEDDER, SPEECH, DECODER = (
    "classifier",
    "sentence_encoder",
    "phoneme_transcriber",
    "windowed_writer",
)
ANSWERS = {CLASSIFIER: "logits", EMBEDDER: "sentence_embedding", SPEECH: "logits", DECODER: "logits"}
ONES = "shape = Shape(good)  bad = Expand(one, shape)"
# `{long}` is three quarters of the full length, and `{short}` the least that the model takes.
TO_THE_ANSWER = {
    "wrong only in batches": f"{above('rows', 1)} {NEGATED_IF}",
    "wrong only alone": f"when = Equal(rows, one) {NEGATED_IF}",
    "wrong only in a batch's second row": f"{at_place(1, axis=0)} {NEGATED_IF}",
    "a batch's rows in reverse": reversed_along(0),
    "wrong only past some length": f"{above('length', '{long}')} {NEGATED_IF}",
    "wrong only on the shortest input": f"""least = Constant<value_int={{short}}>()
        when = Equal(length, least) {NEGATED_IF}""",
    "wrong only in one class": f"""{at_place(1, axis=-1)}  sizes = Abs(good)
        top = ReduceMax<keepdims=0>(sizes)  twice = Add(top, top)
        raised = Add(good, twice)  bad = Where(when, raised, good)""",
    "wrong only for some contents": f"""values = Cast<to=1>(given)  sizes = Abs(values)
        total = ReduceSum<keepdims=0>(sizes)  whole = Cast<to=7>(total)  three = Constant<value_int=3>()
        rest = Mod(whole, three)  when = Equal(rest, one) {NEGATED_IF}""",
    "NaN only past some length": f"""{above("length", "{long}")}  nothing = Sub(good, good)
        nan = Div(nothing, nothing)  bad = Where(when, nan, good)""",
    "classes in reverse": reversed_along(-1),
    "the same answer to everything": "bad = Sub(good, good)",
    "twice too large": "bad = Add(good, good)",
    "a class missing": "first = Constant<value_ints=[0]>()  bad = Slice(good, first, last, last)",
}
TO_THE_DECODER = {
    "wrong only after the first step": f"""mask = Shape(attention_mask)  total = Gather(mask, one)
        when = Greater(total, length) {NEGATED_IF}""",
}
ELSEWHERE = {
    "mask ignored": lambda model: damage_input(model, "attention_mask", ONES),
    "input in reverse": lambda model: damage_input(model, first_input(model), reversed_along(1)),
    "a weight negated": negate_weight,
}
ONLY_FOR = {
    EMBEDDER: {
        "wrong only in the other output": lambda it: damage_output(it, "last_hidden_state", "bad = Neg(good)")
    },
    DECODER: {
        "wrong only in the cache": lambda it: damage_output(it, "present.0.value", "bad = Neg(good)"),
        "positions ignored": lambda it: damage_input(it, "position_ids", ONES),
    },
}


def first_input(model):
    return next(it.name for it in model.graph.input if it.name in ("input_ids", "input_values"))


def damages(kind):
    written = TO_THE_ANSWER | (TO_THE_DECODER if kind == DECODER else {})
    return written | ELSEWHERE | ONLY_FOR.get(kind, {})


@pytest.fixture(scope="module")
def shipped(tiny):
    """A random transcriber's scores are nearly level, so that rounding alone changes 5% of its tokens.

    Its clips are synthetic, so its int8 file ships only by name.
    """
    for_speech = {"budget": {"token_error": 0.1}, "variants": "fp32,int8"}
    return cache(lambda kind: Steps.of(tiny(kind), **for_speech if kind == SPEECH else {}))


@pytest.fixture
def verdict_on(shipped, tmp_path):
    def run(kind, variant, damage):
        steps = shipped(kind)
        candidate = Candidate(graph=steps.exported.graphs[0].name, variant=variant)
        staged = shutil.copytree(steps.verified.folder, tmp_path / "staged")
        model = onnx.load(staged / candidate.file)
        if isinstance(damage, str):
            short, long = (length_of(steps, group) for group in ("shortest", "longest"))
            damage_output(model, ANSWERS[kind], damage.format(short=short, long=long * 3 // 4))
        elif damage:
            damage(model)
        onnx.save(model, staged / candidate.file)
        verifier = Verifier(steps.exported, staged, VerifySettings.of(steps.settings))
        return verifier.verdict(candidate)

    return run


def length_of(steps, group):
    inputs = read_case(steps.exported.cases(steps.exported.graphs[0].name).paths(group)[0]).inputs
    return inputs.get("forced/prompt") or inputs.get("input_ids", inputs.get("input_values")).shape[1]


@pytest.mark.parametrize("variant", ["fp32", "int8"])
@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in ANSWERS for name in damages(kind)])
def test_a_damaged_file_is_refused(kind, name, variant, verdict_on):
    verdict = verdict_on(kind, variant, damages(kind)[name])
    assert verdict.outcome == "failed" and not verdict.released
    assert "ONNXRuntimeError" not in verdict.reason and "does not load" not in verdict.reason


@pytest.mark.parametrize("variant", ["fp32", "int8"])
@pytest.mark.parametrize("kind", ANSWERS)
@pytest.mark.parametrize(
    "edit", [None, f"{above('rows', 99)} {NEGATED_IF}"], ids=["untouched", "never triggered"]
)
def test_an_undamaged_file_passes(kind, variant, edit, verdict_on):
    verdict = verdict_on(kind, variant, edit)
    assert verdict.released, verdict.reason
