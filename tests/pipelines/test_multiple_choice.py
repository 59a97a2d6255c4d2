import numpy as np
import pytest
import torch
import transformers

from onnxship.core.errors import BadInput
from onnxship.data import builtin
from onnxship.data.row import Row
from onnxship.runtimes.onnx_runtime import Session
from support import checkpoints
from support.steps import Steps, run_card_example, task_of, write_rows


@pytest.mark.parametrize(
    ("choices", "label", "index"),
    [
        (["cat", "dog"], 1, 1),
        (["cat", "dog"], "1.0", 1),
        (["cat", "dog"], " b", 1),
        ("['cat', 'dog']", "Dog", 1),
        (["cat", "dog"], -1, None),
        (["12", "7"], 7, 1),
        (["1", "2"], 1, 1),
        (["True", "False"], True, 0),
        (["True", "False"], "FALSE", 1),
        (["no", "yes"], True, 1),
    ],
)
def test_a_label_is_an_index_a_letter_or_the_text(choices, label, index, tiny):
    row = Row({"text": "Who barks?", "choices": choices, "label": label}, "Line 1")
    assert task_of(tiny("chooser")).read(row).label == index


@pytest.mark.parametrize(
    ("choices", "label", "cause"),
    [
        (["cat", "dog"], 2, "its index from 0"),
        (["1", "2"], "1", "one choice and no other"),
        ("cat or dog", 0, "a list of two texts or more"),
    ],
)
def test_a_row_that_is_unclear_is_named(choices, label, cause, tiny):
    with pytest.raises(BadInput, match=f"Line 1.*{cause}"):
        task_of(tiny("chooser")).read(Row({"text": "Who?", "choices": choices, "label": label}, "Line 1"))


@torch.no_grad()
def test_rows_may_differ_in_their_number_of_choices(tiny, tmp_path, counted_time):
    """Each row is labelled with PyTorch's own choice."""
    model, texts = transformers.BertForMultipleChoice.from_pretrained(tiny("chooser")), builtin.sentences()

    def encoded(text, choices):
        pairs = checkpoints.tokenizer()([text] * len(choices), choices, padding=True, return_tensors="pt")
        return {name: tensor[None] for name, tensor in pairs.items()}

    rows = [
        {"question": " ".join(texts[n].split()[:4]), "options": texts[n : n + 2 + n % 2]} for n in range(12)
    ]
    for row in rows:
        row["label"] = "ABC"[model(**encoded(*row.values())).logits.argmax()]
    steps = Steps.of(tiny("chooser"), data=write_rows(tmp_path / "rows.jsonl", rows), out=tmp_path / "out")
    release = steps.release(fp32=1)

    assert next(figure for figure in steps.verdict("fp32").figures if figure.name == "accuracy").value == 1
    assert {figure.count for figure in steps.verdict("int8").figures[:3:2]} == {9}
    six = encoded("the film", texts[:6])
    given = Session(release.recommended, 1)({name: tensor.numpy() for name, tensor in six.items()})
    np.testing.assert_allclose(given["logits"], model(**six).logits, atol=1e-4)
    card = run_card_example(release.folder)
    scores = model(**encoded(*card["given"].values())).logits[0].softmax(dim=0).tolist()
    assert {it["label"]: it["score"] for it in card["answer"]} == pytest.approx(
        dict(zip(card["given"]["choices"], scores, strict=True)), abs=1e-4
    )
    assert "pipeline_tag" not in (release.folder / "README.md").read_text()
