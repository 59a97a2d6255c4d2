"""Tiny models of the tasks and forms that the default suite leaves out, each against transformers."""

import shutil

import numpy as np
import pytest
import torch
import transformers as hf

from onnxship.data import builtin
from onnxship.gate.cases import read_case
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens
from onnxship.pipelines.selection import select_samples
from onnxship.runtimes.onnx_runtime import OnnxRuntime, Session
from onnxship.runtimes.targets.web import Web
from onnxship.verify.vectors import check_vectors
from support import checkpoints
from support.steps import Steps, assert_card_generates_as, run_card_example, task_of, write_rows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("kind", "auto", "task", "main_figure"),
    [
        ("segmenter", "AutoModelForSemanticSegmentation", "image-segmentation", "agreement"),
        ("depth_estimator", "AutoModelForDepthEstimation", "depth-estimation", "depth_error"),
        ("upscaler", "AutoModelForImageToImage", "image-to-image", "pixel_error"),
        ("uncropped_encoder", "AutoModel", "image-feature-extraction", "cosine"),
    ],
)
@torch.no_grad()
def test_a_model_that_saw_only_wide_pictures_takes_upright_ones(
    kind, auto, task, main_figure, tiny, tmp_path
):
    for seed in range(6):
        builtin.picture(seed).resize((90, 60)).save(tmp_path / f"{seed}.png")
    data = write_rows(tmp_path / "rows.jsonl", [{"image": f"{seed}.png"} for seed in range(6)])
    steps = Steps.of(tiny(kind), data=data, out=tmp_path / "out")
    release = steps.release(fp32=1)
    upright = run_card_example(release.folder)["model"].processor(
        builtin.picture(7).resize((50, 95)), return_tensors="pt"
    )

    given = Session(release.recommended, 1)({"pixel_values": upright.pixel_values.numpy()})

    expected = getattr(hf, auto).from_pretrained(tiny(kind))(**upright)
    for name, output in given.items():
        assert output.std() > 1e-3
        np.testing.assert_allclose(output, expected[name], atol=1e-4)
    assert (release.manifest.task, steps.verdict("int8").figures[0].name) == (task, main_figure)


@torch.no_grad()
def test_a_decoder_classifier_whose_pad_token_is_only_in_its_tokenizer(copy_of):
    folder, texts = copy_of("left_padded"), ["dull", "two dogs are running across a snowy field"]
    checkpoints.edit_json(folder / "config.json", pad_token_id=None)
    tokenizer = checkpoints.tokenizer(padding_side="right")
    tokenizer.save_pretrained(folder)
    file = Steps.of(folder, variants="fp32").optimized.plain("model")

    logits = Session(file, 1)(dict(tokenizer(texts, padding=True, return_tensors="np")))["logits"]

    model = hf.AutoModelForSequenceClassification.from_pretrained(folder)
    alone = [model(tokenizer(text, return_tensors="pt").input_ids).logits[0] for text in texts]
    np.testing.assert_allclose(logits, torch.stack(alone), atol=1e-4)


@torch.no_grad()
def test_transformers_js_finds_pytorchs_boxes(tiny, transformers_js_at, tmp_path):
    """The picture has both of the processor's edges, since the two libraries resize differently."""
    release = Steps.of(tiny("detector"), variants="fp32", max_samples=4, out=tmp_path / "out").release()
    picture = builtin.picture(0).resize((64, 32))
    picture.save(tmp_path / "picture.png")
    processor = hf.AutoImageProcessor.from_pretrained(tiny("detector"))
    model = hf.AutoModelForObjectDetection.from_pretrained(tiny("detector"))
    (expected,) = processor.post_process_object_detection(model(**processor(picture, return_tensors="pt")))

    for version in (3, 4):
        found = transformers_js_at(version)(
            "object-detection",
            release.folder,
            "fp32",
            tmp_path / "picture.png",
            device="wasm",
            threshold=0.5,
            percentage=True,
        )
        np.testing.assert_allclose([one["score"] for one in found], expected["scores"], atol=1e-3)
        np.testing.assert_allclose([list(one["box"].values()) for one in found], expected["boxes"], atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "auto", "output", "main_figure"),
    [
        ("diarizer", "AutoModelForAudioFrameClassification", "logits", "agreement"),
        ("voice_encoder", "AutoModelForAudioXVector", "embeddings", "cosine"),
    ],
)
@torch.no_grad()
def test_an_audio_model_answers_as_transformers_does(kind, auto, output, main_figure, tiny, tmp_path):
    steps = Steps.of(tiny(kind), out=tmp_path / "out")
    card = run_card_example(steps.release(fp32=1).folder)

    inputs = {name: torch.tensor(array) for name, array in card["feed"].items()}
    expected = getattr(hf, auto).from_pretrained(tiny(kind))(**inputs)[output]
    np.testing.assert_allclose(card["outputs"][output], expected, atol=1e-4)
    assert expected.std() > 1e-3 and steps.verdict("int8").figures[0].name == main_figure


@torch.no_grad()
def test_a_picture_is_read_as_transformers_reads_it(tiny, tmp_path):
    """Each picture is labelled with PyTorch's own text."""
    model = hf.VisionEncoderDecoderModel.from_pretrained(tiny("reader"))
    processor, rows = hf.AutoImageProcessor.from_pretrained(tiny("reader")), []
    for seed in range(4):
        (picture := builtin.picture(seed)).save(tmp_path / f"{seed}.png")
        (tokens,) = model.generate(**processor(picture, return_tensors="pt"), max_new_tokens=24)
        text = checkpoints.tokenizer().backend_tokenizer.decode(tokens.tolist())
        rows.append({"image": f"{seed}.png", "text": text})
    steps = Steps.of(tiny("reader"), data=write_rows(tmp_path / "rows.jsonl", rows), out=tmp_path / "out")

    assert_card_generates_as(model, steps)
    assert steps.verdict("int8").figures[0].name == "word_error"
    assert next(figure for figure in steps.verdict("fp32").figures if figure.name == "wer").value == 0


@pytest.mark.parametrize("kind", ["clip", "siglip"])
@torch.no_grad()
def test_two_towers_ship_together_and_each_alone(kind, tiny, transformers_js_at, tmp_path):
    release = Steps.of(tiny(kind), max_samples=12, out=tmp_path / "out").release(fp32=1)
    model, processor = (
        hf.AutoModel.from_pretrained(tiny(kind)),
        hf.AutoProcessor.from_pretrained(release.folder),
    )
    labels, pictures = ["film", "train"], [builtin.picture(seed).resize((32, 32)) for seed in range(5)]
    texts = [f"This is a photo of {label}" for label in labels]
    inputs = processor(text=texts, images=pictures, padding="max_length", return_tensors="pt")
    expected = model(**inputs)

    assert [graph.name for graph in release.manifest.graphs] == ["model", "text_model", "vision_model"]
    for file in release.manifest.recommended_files:
        given = Session(release.folder / file, 1)({name: tensor.numpy() for name, tensor in inputs.items()})
        for name, output in given.items():
            length = np.linalg.norm(output, axis=1, keepdims=True) if name.endswith("embeds") else 1
            np.testing.assert_allclose(output / length, expected[name], atol=1e-4)
    assert release.manifest.graphs[1].parameters < release.manifest.graphs[0].parameters

    Web().add_companions(release.folder)
    pictures[0].save(tmp_path / "picture.png")
    logits = expected.logits_per_image[0]
    chances = logits.sigmoid() if kind == "siglip" else logits.softmax(0)
    scores = dict(zip(labels, chances.tolist(), strict=True))
    for version in (3, 4):
        found = transformers_js_at(version)(
            release.manifest.task,
            release.folder,
            "fp32",
            tmp_path / "picture.png",
            device="wasm",
            labels=labels,
        )
        assert {one["label"]: one["score"] for one in found} == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize("kind", ["describer", "llava"])
@torch.no_grad()
def test_a_batch_of_chats_with_one_picture_or_two_gets_transformers_answers(
    kind, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr("onnxship.gate.verdict.LEAST_INPUTS", 2)  # So that a mixed set can be recommended.
    for seed in range(3):
        builtin.picture(seed).resize((90, 30 + 30 * seed)).save(tmp_path / f"{seed}.png")
    asked = [
        {"type": "text", "text": "the film"},
        {"type": "image"},
        {"type": "text", "text": "or"},
        {"type": "image"},
    ]
    rows = [
        {"image": ["0.png", "2.png"], "messages": [{"role": "user", "content": asked}]},
        {"image": "1.png", "text": "where is the train"},
    ]
    steps = Steps.of(
        tiny(kind), data=write_rows(tmp_path / "rows.jsonl", rows), out=tmp_path / "out", threads=1
    )
    model, task = (
        hf.AutoModelForImageTextToText.from_pretrained(tiny(kind)),
        task_of(tiny(kind), steps.settings),
    )
    batch = {
        name: torch.tensor(a) for name, a in task.reader.encode(select_samples(task).held_out).tensors.items()
    }
    (case,) = map(read_case, steps.exported.cases("decoder_model_merged").paths("held-out-batch"))
    forced = ForcedTokens.of(case.inputs)

    expected = model.generate(**batch, max_new_tokens=12, do_sample=False, eos_token_id=None)

    assert forced.tokens[:, : forced.prompt + 12].tolist() == expected.tolist() and not forced.mask.all()
    assert [graph.name for graph in steps.exported.graphs] == [
        "vision_encoder",
        "embed_tokens",
        "decoder_model_merged",
    ]
    assert [it.figures[0].name for it in steps.verified.verdicts if it.variant == "int8"] == [
        "perplexity_rise"
    ] * 3
    assert_card_generates_as(model, steps)
    assert check_vectors(steps.settings.folder, OnnxRuntime(1)) == []
    mixed = steps.release(vision_encoder_int8=1).manifest.graphs
    assert [graph.recommended for graph in mixed[:2]] == [
        "onnx/vision_encoder_quantized.onnx",
        "onnx/embed_tokens.onnx",
    ]
    assert mixed[2].together


@torch.no_grad()
def test_transformers_js_answers_a_picture_as_pytorch_does(tiny, transformers_js_at, tmp_path):
    """The picture has the size of its tiles, since the two libraries resize differently."""
    folder = shutil.copytree(tiny("describer"), tmp_path / "model")
    processor = hf.AutoProcessor.from_pretrained(folder, do_image_splitting=False, size={"longest_edge": 32})
    processor.save_pretrained(folder)
    release = Steps.of(folder, variants="fp32", max_samples=2, out=tmp_path / "out").release()
    Web().add_companions(release.folder)
    (picture := builtin.picture(0).resize((32, 32))).save(tmp_path / "picture.png")
    inputs = processor(text="<image> the film was", images=[picture], return_tensors="pt")
    expected = hf.AutoModelForImageTextToText.from_pretrained(folder).generate(**inputs, max_new_tokens=10)

    for version in (3, 4):
        given = transformers_js_at(version)(
            "image-text-to-text",
            release.folder,
            "fp32",
            tmp_path / "picture.png",
            device="wasm",
            prompt="<image> the film was",
            max_new_tokens=10,
        )
        assert given == expected.tolist()


@torch.no_grad()
def test_a_detector_with_masks_answers_as_transformers_does(tiny, tmp_path):
    steps = Steps.of(tiny("detector_of_masks"), max_samples=4, out=tmp_path / "out")
    card = run_card_example(steps.release(fp32=1).folder)

    model = hf.DetrForSegmentation.from_pretrained(tiny("detector_of_masks"))
    expected = model(**{name: torch.tensor(array) for name, array in card["feed"].items()})
    assert list(card["outputs"]) == ["logits", "pred_masks", "pred_boxes"]
    for name, output in card["outputs"].items():
        np.testing.assert_allclose(output, expected[name], atol=1e-4)
    assert steps.verdict("int8").figures[0].unit == "pixels"
