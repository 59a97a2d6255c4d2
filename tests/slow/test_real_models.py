"""Real Hub models on real rows. EVALUATION_DATA names the folder of sets; see docs/development.md."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor

import onnxship
from onnxship.commands.terminal import print_release
from onnxship.gate import wording
from onnxship.runtimes.targets.web import Web
from support.steps import Steps, run_card_example

DATA = os.environ.get("EVALUATION_DATA")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not DATA, reason="EVALUATION_DATA is not set")]

EXAMPLES = Path(__file__).parents[2] / "examples"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DETR, SMOLVLM = "facebook/detr-resnet-50", "HuggingFaceTB/SmolVLM-256M-Instruct"
# The last column bounds PyTorch's own score. It fails if rows or labels are misread, which parity cannot see.
MODELS = [
    (DISTILBERT, "sst2/dev", "accuracy", (0.89, 0.93)),
    ("dslim/bert-base-NER", "ner/wikigold", "entity_f1", (0.65, 0.95)),
    ("sentence-transformers/all-MiniLM-L6-v2", "stsb/test", "spearman", (0.75, 0.95)),
    ("facebook/wav2vec2-base-960h", "speech/librispeech", "wer", (0.03, 0.15)),
    ("microsoft/resnet-50", "images/imagenet", "accuracy", (0.85, 0.99)),
]


def on_labels(verdict):
    return next(figure for figure in verdict.figures if figure.reference is not None)


@pytest.mark.parametrize(
    ("model", "data", "metric", "bounds"), MODELS, ids=[row[1].split("/")[0] for row in MODELS]
)
def test_a_real_model_ships(model, data, metric, bounds, server, tmp_path):
    release = onnxship.ship(model, data=Path(DATA, f"{data}.jsonl"), out=tmp_path / "release")

    print_release(release)
    fp32, int8 = release.manifest.verdicts
    assert fp32.released and on_labels(fp32).name == metric
    assert bounds[0] < on_labels(fp32).reference < bounds[1]
    assert int8.released and int8.passed, int8.reason
    assert run_card_example(release.folder)["outputs"]


def test_the_demo_multiplies_in_integers_although_it_has_no_data():
    int8 = Steps.of(DISTILBERT).verdict("int8")
    assert int8.released and int8.recipe.name in ("dynamic", "static")


def test_job_a_an_audio_classifier_at_opset_14(server, tmp_path):
    clips = Path(DATA, "speech/librispeech.jsonl")
    subprocess.run([sys.executable, EXAMPLES / "audio_classifier/fit_head.py", clips, tmp_path], check=True)

    release = onnxship.ship(
        tmp_path / "speakers",
        data=tmp_path / "dev.jsonl",
        opset=14,
        variants="fp32,int8",
        out=tmp_path / "out",
    )

    print_release(release)
    model = onnx.load(release.folder / "onnx/model.onnx")
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 14)]
    assert release.manifest.graphs[0].inputs[0].shape == ["batch_size", "sequence_length"]
    assert on_labels(release.manifest.verdicts[0]).reference > 0.5
    assert run_card_example(release.folder)["outputs"]


def test_detr_ships_int8_on_real_photos(tmp_path):
    """At half of the usual size, which takes a quarter of the time."""
    pytest.importorskip("timm")
    sizes = {"size": {"shortest_edge": 400, "longest_edge": 666}}
    AutoImageProcessor.from_pretrained(DETR, **sizes).save_pretrained(tmp_path / "processor")
    steps = Steps.of(
        DETR, processor=tmp_path / "processor", data=Path(DATA, "coco/val.jsonl"), variants="fp32,int8"
    )

    fp32, int8 = steps.verified.verdicts

    print(*map(wording.describe, int8.figures), int8.recipe, int8.size_bytes / fp32.size_bytes, sep="\n")
    assert int8.released and 0.35 < on_labels(fp32).reference < 0.55


@torch.no_grad()
def test_smolvlm_ships_int8_on_real_photos_and_transformers_js_runs_it(transformers_js_at, tmp_path):
    """Each photo is one tile, and not seventeen."""
    processor = AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False, size={"longest_edge": 512})
    processor.save_pretrained(tmp_path / "processor")
    options = {"data": Path(DATA, "coco/val.jsonl"), "max_samples": 16, "variants": "fp32,int8"}
    steps = Steps.of(SMOLVLM, processor=tmp_path / "processor", out=tmp_path / "out", **options)

    release = steps.release(fp32=1)

    for int8 in (verdict for verdict in release.manifest.verdicts if verdict.recipe):
        print(
            int8.file, int8.size_bytes, int8.recipe.name, *map(wording.describe, int8.figures[:6]), sep="\n"
        )
    assert all(verdict.released for verdict in release.manifest.verdicts)
    photo = Image.open(min(Path(DATA, "coco/jpg").iterdir())).resize((512, 512))
    photo.save(tmp_path / "photo.png")
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is this?"}]}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    model = AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    expected = model.generate(**processor(text=prompt, images=[photo], return_tensors="pt"), max_new_tokens=8)
    Web().add_companions(release.folder)
    request = {"device": "wasm", "prompt": prompt, "max_new_tokens": 8}
    given = transformers_js_at(4)(
        release.manifest.task, release.folder, "fp32", tmp_path / "photo.png", **request
    )
    assert given == expected.tolist()
