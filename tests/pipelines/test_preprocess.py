import pytest

from onnxship.core.errors import BadInput
from onnxship.data.row import Row
from support.steps import task_of


@pytest.fixture
def encode(tiny, tmp_path):
    def run(returned, *texts, kind="classifier", **options):
        (tmp_path / "own.py").write_text(
            f"def encode(row):\n    ids = [int(n) for n in row['text']]\n    return {returned}\n"
        )
        task = task_of(tiny(kind), preprocess=f"{tmp_path}/own.py:encode", **options)
        batch = task.reader.encode([task.read(Row({"text": text}, "Line 7")) for text in texts])
        return {name: array.tolist() for name, array in batch.tensors.items()}

    return run


def test_a_long_text_keeps_its_closing_token_and_a_short_one_is_padded(encode):
    assert encode("{'input_ids': ids}", "2555555555553", "253", max_length=8) == {
        "input_ids": [[2, 5, 5, 5, 5, 5, 5, 3], [2, 5, 3, 0, 0, 0, 0, 0]],
        "attention_mask": [[1] * 8, [1, 1, 1, 0, 0, 0, 0, 0]],
    }


def test_the_functions_own_padding_and_batch_axis_are_taken_off(encode):
    padded = "{'input_ids': [ids + [0] * 20], 'attention_mask': [[1] * len(ids) + [0] * 20]}"
    assert encode(padded, "253", max_length=8, target="android")["input_ids"] == [[2, 5, 3, 0, 0, 0, 0, 0]]


def test_other_inputs_than_texts_are_stacked(encode):
    assert encode("{'input_values': [n / 2 for n in ids]}", "12", "345", kind="transcriber") == {
        "input_values": [[0.5, 1, 0], [1.5, 2, 2.5]]
    }


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("ids", "Return a dict"),
        ("{'ids': ids}", "Give input_ids"),
        ("{'input_ids': [9999]}", "beyond the model's table"),
        ("row['sentence']", r"(?s)own\.py.*KeyError: 'sentence'"),
    ],
)
def test_a_function_that_gives_something_else(returned, cause, encode):
    with pytest.raises(BadInput, match=cause) as refused:
        encode(returned, "253")
    assert str(refused.value).startswith("Line 7")


def test_an_address_in_a_column_that_the_task_does_not_need_is_left_alone(tiny, tmp_path):
    (tmp_path / "own.py").write_text("encode = dict")
    values = {"text": "a", "image": "https://example.org/a.png"}
    task = task_of(tiny("classifier"), preprocess=f"{tmp_path}/own.py:encode")
    assert task.read(Row(values, "Line 1")).input == values
