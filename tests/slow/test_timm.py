"""A timm model from the Hub. The reference is timm's own model with timm's own preprocessing."""

import numpy as np
import pytest
import torch
from PIL import Image

from onnxship.data import builtin
from onnxship.runtimes.onnx_runtime import Session
from support.steps import Steps, run_card_example

timm = pytest.importorskip("timm")
pytestmark = pytest.mark.slow

MODEL = "timm/resnet18.a1_in1k"


@pytest.mark.parametrize("task", [None, "image-feature-extraction"])
def test_a_timm_model_answers_as_in_timm(task, tmp_path):
    model = timm.create_model(f"hf-hub:{MODEL}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = torch.stack([prepare(builtin.picture(seed)) for seed in range(3)])
    with torch.no_grad():
        expected = model.forward_features(pixels) if task else model(pixels)

    release = Steps.of(MODEL, task=task, variants="fp32", out=tmp_path / "release").release()

    outputs = Session(release.folder / "onnx/model.onnx", 1)({"pixel_values": pixels.numpy()})
    np.testing.assert_allclose(outputs["last_hidden_state" if task else "logits"], expected, atol=1e-3)
    assert release.manifest.task == (task or "image-classification")
    example = run_card_example(release.folder)
    np.testing.assert_array_equal(example["feed"]["pixel_values"][0], prepare(Image.open(example["given"])))
