"""The rows of chats with pictures, pages and time series."""

import json

import pytest

from onnxship.core.errors import BadInput
from onnxship.data import builtin
from onnxship.pipelines.selection import select_samples
from support import model_types
from support.steps import task_of, write_rows

ASKED = {"role": "user", "content": "Why?"}
PLACE = {"type": "image", "url": "https://example.invalid/1.png"}


@pytest.fixture
def read(tiny, tmp_path):
    """The task, and its sample of one row."""

    def sample(kind, **row):
        builtin.picture(0).save(tmp_path / "0.png")
        if kind in model_types.TASKS:
            model_types.build(kind, tmp_path / kind)
        folder = tmp_path / kind if kind in model_types.TASKS else tiny(kind)
        task = task_of(folder, data=write_rows(tmp_path / "rows.jsonl", [row]))
        return task, select_samples(task).held_out[0]

    return sample


@pytest.mark.parametrize(
    "row",
    [
        {"image": "0.png", "question": "Why?"},
        {"image": "['0.png']", "messages": json.dumps([ASKED])},
        {"images": ["0.png"], "messages": [ASKED, {"role": "assistant", "content": "So."}]},
        {
            "image": "0.png",
            "messages": [{"role": "user", "content": [PLACE, {"type": "text", "text": "Why?"}]}],
        },
    ],
)
def test_a_question_about_a_picture_is_one_chat_however_it_is_written(row, read):
    parts = [{"type": "image"}, {"type": "text", "text": "Why?"}]
    assert json.loads(read("describer", **row)[1].input.messages) == [{"role": "user", "content": parts}]


@pytest.mark.parametrize("kind", ["describer", "llava"])
def test_a_chat_gets_the_tokens_that_its_processor_makes_of_it(kind, read):
    task, sample = read(kind, image="0.png", text="the film")
    parts = [{"type": "image", "image": builtin.picture(0)}, {"type": "text", "text": "the film"}]
    expected = task.reader.processor.apply_chat_template([{"role": "user", "content": parts}], tokenize=True)
    assert task.reader.encode([sample]).tensors["input_ids"].tolist() == expected


@pytest.mark.parametrize("written", [list, str])
def test_each_token_of_a_page_has_its_words_box_and_the_first_one_its_tag(written, read):
    boxes = [[1, 2, 30, 40], [50, 2, 90, 40]]
    task, sample = read("layoutlm", words=["film,", "train"], bboxes=written(boxes), ner_tags=[1, 0])
    batch, truth = task.encode_row(sample)
    assert batch.tensors["bbox"][0].tolist() == [[0] * 4, boxes[0], boxes[0], boxes[1], [1000] * 4]
    assert truth == [(1, 1), (3, 0)]


def test_the_end_of_a_longer_series_counts(read):
    task, sample = read("patchtst", past_values=[[step, -2 * step] for step in range(40)])
    batch, steps = task.encode_row(sample)
    assert batch.tensors["past_values"][0, :, 0].tolist() == list(range(8, 40)) and steps == [1, 2]


@pytest.mark.parametrize(
    ("kind", "row", "message"),
    [
        ("describer", {"image": "0.png", "messages": "Why?"}, "a list such as"),
        (
            "describer",
            {"image": "0.png", "messages": [{"role": "user", "content": [PLACE] * 2}]},
            "each of its 1 pictures",
        ),
        ("layoutlm", {"tokens": ["a", "b"], "boxes": [[0, 0, 9, 9]]}, "for each of the 2 tokens"),
        ("layoutlm", {"tokens": ["a"], "boxes": [[0, 0, 1200, 9]]}, "from 0 to 1000"),
        ("patchtst", {"past_values": [[1, 2]] * 31}, "32 steps or more"),
        ("patchtst", {"past_values": [[1, None]] * 32}, "with 2 numbers in each"),
    ],
)
def test_a_wrong_row_is_refused_by_its_line(kind, row, message, read):
    with pytest.raises(BadInput, match=f"Line 1 of .*{message}"):
        read(kind, **row)
