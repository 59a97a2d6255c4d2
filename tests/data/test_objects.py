import json

import pytest
from PIL import Image

from onnxship.pipelines.selection import select_samples
from support.checkpoints import edit_json
from support.data_files import class_label, lines, parquet, table
from support.steps import task_of

BOXES = [[4, 6, 20, 10], [0, 0, 40, 20.3]]
ROWS = [
    {"image": "a.png", "objects": {"bbox": BOXES, "category": ["dog", "cat"]}},
    {"image": "b.png", "objects": {"bbox": [], "category": []}},
]


def coco(**changes):
    document = {
        "info": {"year": 2026},
        "images": [
            {"id": 7 + n, "file_name": row["image"], "width": 40, "height": 20} for n, row in enumerate(ROWS)
        ],
        "annotations": [
            {"id": n, "image_id": 7, "category_id": n + 1, "bbox": box, "iscrowd": 0}
            for n, box in enumerate(BOXES)
        ],
        "categories": [{"id": 1, "name": "Dog"}, {"id": 2, "name": "cat"}],
    }
    return json.dumps(document | changes, indent=1)


@pytest.fixture
def pictures(tmp_path):
    def write(folder="."):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, colour in (("a.png", "red"), ("b.png", "blue")):
            Image.new("RGB", (40, 20), colour).save(tmp_path / folder / name)

    return write


def labels(selection):
    return {
        sample.input.name: sample.label and [(list(one.bbox), one.category) for one in sample.label.listed]
        for sample in selection.held_out
    }


EXPECTED = {"a.png": [(BOXES[0], 1), (BOXES[1], 0)], "b.png": []}
OWN_CLASSES = class_label("dog", "cat")
NUMBERED = [ROWS[0] | {"objects": {"bbox": BOXES, "category": [0, 1], "segmentation": []}}, ROWS[1]]
AS_LIST = [
    {
        "image": "a.png",
        "annotations": [{"bbox": BOXES[0], "category_id": 1}, {"bbox": BOXES[1], "label": "cat"}],
    },
    {"image": "b.png", "annotations": []},
]


@pytest.mark.parametrize(
    ("name", "content", "folder"),
    [
        ("rows.jsonl", lines(ROWS), "."),
        ("rows.json", json.dumps(AS_LIST), "."),
        ("rows.csv", table([row | {"objects": json.dumps(row["objects"])} for row in ROWS]), "."),
        ("pandas.csv", table(ROWS), "."),
        ("rows.parquet", parquet(ROWS), "."),
        ("sequence.parquet", parquet(NUMBERED, objects={"feature": {"category": OWN_CLASSES}}), "."),
        ("lists.parquet", parquet(NUMBERED, objects={"category": {"feature": OWN_CLASSES}}), "."),
        ("_annotations.coco.json", coco(), "."),
        ("result.json", coco(), "images"),
        ("annotations/instances_val2017.json", coco(), "val2017"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_objects_in_any_form_give_the_same_labels(name, content, folder, pictures, saved, selected):
    pictures(folder)
    assert labels(selected(saved(name, content), "detector")) == EXPECTED


def test_cocos_list_of_pictures_alone_gives_rows_without_labels(pictures, saved, selected):
    pictures()
    data = saved("image_info.json", coco(annotations=None))
    assert labels(selected(data, "detector")) == {"a.png": None, "b.png": None}


def test_boxes_are_scaled_to_a_canvas_of_fixed_size(pictures, saved, copy_of):
    pictures()
    edit_json(
        (source := copy_of("detector")) / "preprocessor_config.json", pad_size={"height": 64, "width": 64}
    )
    task = task_of(source, data=saved("rows.jsonl", lines(ROWS[:1])))
    _, truth = task.encode_row(select_samples(task).held_out[0])
    assert truth[0] == (pytest.approx([0.1, 0.15, 0.5, 0.25]), 1, False)


def test_a_picture_with_only_unknown_classes_is_not_taken_for_an_empty_one(pictures, saved, selected):
    pictures()
    rows = [{"image": "a.png", "objects": {"bbox": BOXES[:1], "category": ["horse"]}}]
    assert labels(selected(saved("rows.jsonl", lines(rows)), "detector")) == {"a.png": None}


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ({"bbox": [[20, 5, 35, 15]], "category": ["cat"]}, "box [20, 5, 35, 15], which does not fit"),
        ({"bbox": [[0.1, 0.1, 0.5, 0.5]], "category": ["cat"]}, "width and height, in pixels"),
        ({"bbox": BOXES, "category": ["cat"]}, "It must be such as"),
        ({"bbox": [[1, 2, 3]], "category": ["cat"]}, "It must be such as"),
        ("cat", "It must be such as"),
    ],
)
def test_a_wrong_box_is_refused_with_its_row(objects, message, pictures, saved, refusal):
    pictures()
    refused = refusal(
        saved("rows.jsonl", lines([ROWS[1], {"image": "a.png", "objects": objects}])), "detector"
    )
    assert refused.startswith("Line 2 of") and message in refused


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"images": [{"id": 7, "file_name": "a.png", "width": 80, "height": 40}]},
            "for a picture of 80 x 40",
        ),
        ({"images": [{"id": 7, "file_name": "c.png"}]}, "c.png, which does not exist"),
        ({"images": [{"id": 8, "file_name": "a.png"}]}, "is for the image 7, which the file does not list"),
        ({"images": [{"id": 7}]}, "has no valid 'file_name'"),
    ],
)
def test_labels_for_other_pictures_are_refused_with_their_place(changes, message, pictures, saved, refusal):
    pictures()
    refused = refusal(saved("labels.json", coco(**changes)), "detector")
    assert " 1 of " in refused and message in refused
