"""Which task a checkpoint is taken for, where its architecture's name ends as several tasks' do."""

import json

import pytest

from onnxship.core.errors import BadInput
from onnxship.core.model_files import ONNX_INTERFACE
from support.checkpoints import edit_json
from support.steps import Steps, task_of


@pytest.mark.parametrize(
    ("kind", "task"), [("reader", "image-to-text"), ("clip", "zero-shot-image-classification")]
)
def test_a_model_of_several_graphs_is_not_taken_for_a_backbone(kind, task, copy_of):
    folder = copy_of(kind)
    assert task_of(folder).name == task

    (folder / ONNX_INTERFACE).write_text("{}")
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3}))
    assert task_of(folder).name == "image-feature-extraction"


def test_a_bare_vision_language_model_has_no_towers(copy_of):
    edit_json((folder := copy_of("clip")) / "config.json", architectures=["Gemma3Model"], image_token_index=9)
    assert task_of(folder).name == "feature-extraction"


@pytest.mark.parametrize("kind", ["chooser", "clip", "upscaler"])
def test_a_task_whose_shapes_vary_is_refused_for_android_before_the_export(kind, tiny):
    with pytest.raises(BadInput, match="--target with fixed shapes does not apply"):
        task_of(tiny(kind), target="android")


def test_a_text_tower_without_a_mask_keeps_its_length(tiny):
    with pytest.raises(BadInput, match="after 24 tokens, padding included"):
        Steps.of(tiny("siglip"), max_length=12).exported  # noqa: B018


@pytest.mark.parametrize(
    ("architecture", "tag", "note"),
    [
        ("BertForSequenceClassification", "text-classification", None),
        ("BertForSequenceClassification", "fill-mask", "by the architecture. The model card says fill-mask."),
        (None, "text-classification", "by the model card's pipeline_tag."),
    ],
)
def test_the_card_stands_in_for_the_architecture_and_does_not_overrule_it(architecture, tag, note, copy_of):
    edit_json(
        (folder := copy_of("classifier")) / "config.json", architectures=architecture and [architecture]
    )
    (folder / "README.md").write_text(f"---\npipeline_tag: {tag}\n---\n")
    checkpoint = Steps.of(folder).checkpoint
    assert checkpoint.notes == ([f"The task text-classification was chosen {note}"] if note else [])


def test_a_task_that_is_lacking_is_refused_by_the_cards_name_for_it(copy_of):
    edit_json((folder := copy_of("classifier")) / "config.json", architectures=["BertForVideoClassification"])
    (folder / "README.md").write_text("---\npipeline_tag: video-classification\n---\n")
    with pytest.raises(BadInput, match=r"the task video-classification, which onnxship lacks.*--factory"):
        task_of(folder)


def test_a_text_model_saved_with_a_processor_for_pictures_stays_a_text_model(copy_of):
    (folder := copy_of("windowed_writer")).joinpath("processor_config.json").write_text(
        '{"image_processor": {}}'
    )
    assert task_of(folder).name == "text-generation"
