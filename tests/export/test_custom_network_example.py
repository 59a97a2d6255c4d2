"""examples/custom_network, with everything that a hand-written export script would have."""

import runpy
import sys
from pathlib import Path

import pytest

from support.steps import Steps, run_card_example

EXAMPLE = Path(__file__).parents[2] / "examples/custom_network"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dispatcher")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        patch.setattr(sys, "argv", ["train.py", str(folder)])
        runpy.run_path(str(EXAMPLE / "train.py"))
    options = {
        "data": folder / "validation.pt",
        "factory": f"{EXAMPLE}/factory.py:build",
        "out": folder / "out",
    }
    return Steps.of(folder / "dispatcher.pt", **options).release()


def test_nine_inputs_with_related_axes(release):
    encoder, _ = release.manifest.graphs
    shapes = {tensor.name: (tensor.dtype, tensor.shape) for tensor in encoder.inputs + encoder.outputs}
    assert len(encoder.inputs) == 9
    assert shapes["mask"] == ("bool", ["B", "T"]) and shapes["order_kind"] == ("int32", ["B", "M"])
    assert shapes["tokens"] == ("float32", ["B", "T", 64]) and shapes["outlook"] == ("float32", ["B", 4])


def test_each_graph_has_its_own_calibrated_variants(release):
    released = [verdict for verdict in release.manifest.verdicts if verdict.released]
    assert [Path(verdict.file).stem for verdict in released] == [
        *("encoder", "encoder_quantized", "encoder_q4"),
        *("pointer", "pointer_quantized"),
    ]
    assert [it.recipe.details["calibration_rows"] for it in released if it.variant != "fp32"] == [20, 20, 17]


def test_the_users_metrics_are_measured_end_to_end(release):
    q4, int8 = release.manifest.verdicts[2], release.manifest.verdicts[4]
    assert int8.after == "onnx/encoder_quantized.onnx"
    for verdict in (q4, int8):
        chained = {figure.name: figure for figure in verdict.figures if figure.chain_end}
        assert chained["same_choice"].at_least == 0.95 and chained["accuracy"].reference > 0.8
        assert 90 < chained["same_choice"].count == release.manifest.evidence.held_out < 120
        assert chained["kept_move"].at_least == 0.97
        assert chained["kept_move"].count < chained["shift_max"].count
        assert 0 < chained["shift_p95"].value < chained["shift_max"].value <= chained["shift_max"].at_most
    assert any(note.startswith("The feed of pointer skips") for note in release.manifest.notes)


def test_the_card_and_the_report_have_the_users_fields(release):
    parameters = f"{release.manifest.graphs[0].parameters:,} parameters"
    for name in ("README.md", "report.html"):
        text = (release.folder / name).read_text()
        assert "training steps" in text and parameters in text and "p95" in text
    assert "scores" in run_card_example(release.folder)["outputs"]
