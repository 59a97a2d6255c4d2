import numpy as np
import pytest

from onnxship.export.pretrained import batches
from onnxship.export.pretrained.batches import RowAnswers
from onnxship.gate.cases import read_case
from onnxship.runtimes.onnx_runtime import Session
from support.steps import Steps

TEXTS = [[3, 1], [4, 1, 5], [9, 2], [6, 5, 3], [5]]


def batch(*texts, left=False):
    width = max(map(len, texts))
    ids = np.array([np.pad(it, (width - len(it), 0) if left else (0, width - len(it))) for it in texts])
    return {"input_ids": ids, "attention_mask": (ids > 0).astype(int)}


def plain(inputs):
    ids = inputs["input_ids"].astype(np.float32)
    return {"pooled": ids.sum(axis=1, keepdims=True), "tokens": np.stack([ids, 7 - ids], axis=2)}


def reads_padding(inputs):
    return {"pooled": inputs["input_ids"].mean(axis=1, keepdims=True)}


def reads_neighbours(inputs):
    return {"pooled": inputs["input_ids"].sum(axis=1, keepdims=True) / inputs["input_ids"].mean()}


def learnt(model):
    calls = []
    answers = RowAnswers(lambda inputs: calls.append(inputs["input_ids"].shape) or model(inputs))
    answers.learn(map(batch, TEXTS))
    return answers, calls


def answer(answers, inputs):
    return answers.answer(inputs, lambda out: inputs["attention_mask"] > 0 if out.ndim > 2 else None)


@pytest.mark.parametrize("left", [False, True])
def test_rows_run_once_and_their_answers_serve_alone_and_in_batches(left):
    answers, calls = learnt(plain)
    assert calls == [(2, 2), (1, 2), (2, 3), (1, 1)]

    for inputs in (*map(batch, TEXTS), batch(*TEXTS[:2], left=left), batch(*TEXTS[2:], left=left)):
        given, own, real = answer(answers, inputs), plain(inputs), inputs["attention_mask"] > 0
        np.testing.assert_array_equal(given["pooled"], own["pooled"])
        np.testing.assert_array_equal(given["tokens"][real], own["tokens"][real])
    assert calls[4:] == [(2, 3)], "a padded batch is run only if it is the widest so far"


def test_a_model_that_reads_its_padding_answers_its_batches_itself():
    answers, _ = learnt(reads_padding)
    assert answer(answers, batch(TEXTS[0]))["pooled"] == 2
    assert answer(answers, batch(*TEXTS[:2])) is answer(answers, batch(*TEXTS[2:])) is None


def test_a_model_that_changes_beyond_a_length_answers_such_batches_itself():
    answers, _ = learnt(
        lambda inputs: {"pooled": plain(inputs)["pooled"] + (inputs["input_ids"].shape[1] > 2)}
    )
    assert answer(answers, batch([3, 1], [5]))["pooled"].tolist() == [[4], [5]]
    assert answer(answers, batch(*TEXTS[:2])) is None


def test_a_model_that_reads_other_rows_answers_each_alone():
    answers, _ = learnt(reads_neighbours)
    assert [answer(answers, batch(text)) for text in TEXTS] == [None] * len(TEXTS)


def test_rows_beyond_the_memory_limit_are_left_to_the_model(monkeypatch):
    monkeypatch.setattr(batches, "MOST_BYTES", 1)
    answers, _ = learnt(plain)
    assert [answer(answers, batch(text)) is not None for text in TEXTS] == [True, False, True, False, False]
    assert answer(answers, batch(*TEXTS[:2])) is None


@pytest.mark.parametrize("kind", ["classifier", "tagger", "sentence_encoder"])
def test_a_recorded_batch_is_what_the_model_gives_for_it(kind, tiny):
    steps = Steps.of(tiny(kind))
    model = Session(steps.optimized.plain("model"), 1)
    cases = list(map(read_case, steps.exported.cases("model").paths("held-out-batch")))
    assert len(cases) > 1
    for case in cases:
        for name, given in case.without_padding(model(case.inputs)).items():
            np.testing.assert_allclose(case.expected[name], given, atol=1e-4 * np.abs(given).max())
