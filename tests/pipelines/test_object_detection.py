import numpy as np
import pytest
import torch
import transformers

from onnxship.data import builtin
from onnxship.gate.cases import read_case
from onnxship.runtimes.onnx_runtime import Session
from support.steps import Steps, run_card_example, write_rows


@torch.no_grad()
def test_a_detector_is_judged_on_boxes_and_takes_padded_batches_of_any_shape(tiny, tmp_path):
    """The rows are all wide, and each is labelled with PyTorch's own boxes."""
    processor = transformers.AutoImageProcessor.from_pretrained(tiny("detector"))
    model = transformers.AutoModelForObjectDetection.from_pretrained(tiny("detector"))
    rows = []
    for seed in range(6):
        picture = builtin.picture(seed).resize((60 + 4 * seed, 50))
        picture.save(tmp_path / f"{seed}.png")
        outputs = model(**processor(picture, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, target_sizes=[picture.size[::-1]])
        found["boxes"][:, 2:] -= found["boxes"][:, :2]
        objects = {"bbox": found["boxes"].tolist(), "category": found["labels"].tolist()}
        rows.append({"image": f"{seed}.png", "objects": objects})
    steps = Steps.of(tiny("detector"), data=write_rows(tmp_path / "rows.jsonl", rows), out=tmp_path / "out")

    release = steps.release(fp32=1)

    assert release.manifest.task == "object-detection"
    assert steps.verdict("int8").figures[0].unit == "boxes"
    assert next(figure for figure in steps.verdict("fp32").figures if figure.name == "map").value == 1
    assert not read_case(steps.exported.cases("model").paths("ragged")[0]).inputs["pixel_mask"].all()

    batch = processor([builtin.picture(0).resize(size) for size in ((30, 55), (70, 40))], return_tensors="pt")
    given = Session(release.recommended, 1)({name: tensor.numpy() for name, tensor in batch.items()})
    for name in ("logits", "pred_boxes"):
        np.testing.assert_allclose(given[name], model(**batch)[name], atol=1e-4)

    card = run_card_example(release.folder)
    found = transformers.pipeline("object-detection", str(tiny("detector")))(card["given"])
    found.sort(key=lambda it: -it["score"])
    assert found and card["answer"] == [it | {"score": pytest.approx(it["score"], abs=1e-4)} for it in found]
