import subprocess
import sys

import pytest

from onnxship.optimize.exact import PASSES, suits
from onnxship.quantize.recipes.precisions import Plan, Precision
from onnxship.runtimes.targets import TARGETS

UNFUSED = {"head row only", "padding skipped", "norms unfused", "waveform product"}
ON_A_CPU = {"fused attention", "fused rotation", "unpadded shortcut", *UNFUSED}
IN_GENAI = {*ON_A_CPU, "fused residual norms", "last logits by default"}


@pytest.mark.parametrize(
    ("target", "oldest", "variant", "passes"),
    [
        ("server", None, "q4", {*ON_A_CPU, "last logits on request"}),
        ("server", "1.19", "int8", {*UNFUSED, "last logits on request"}),
        ("genai", None, "int8", {*IN_GENAI, "fused cached attention", "causal mask dropped"}),
        ("genai", "1.23", "int8", IN_GENAI),
        ("web", "1.21", "int8", {"fused rotation", "head row only", "padding skipped"}),
        ("web", "1.21", "q4", {"fused rotation", "head row only"}),
        ("android", "1.23", "int8", {"head row only"}),
        ("openvino", None, "int8", {"head row only", "padding skipped"}),
    ],
)
def test_a_target_gets_the_passes_whose_needs_it_meets(target, oldest, variant, passes):
    assert {name for name in PASSES if suits(name, TARGETS[target](oldest_runtime=oldest), variant)} == passes


@pytest.mark.parametrize(
    ("plan", "refusing"),
    [
        (Plan("", {}), set()),
        (Plan("", {"linear": Precision.DYNAMIC}), {"openvino"}),
        (Plan("", {}, overrides={"a block": Precision.PER_TOKEN}), {"openvino"}),
        (Plan("", {"linear": Precision.STATIC}), {"web"}),
        (Plan("", {"convolution": Precision.STATIC}), set()),
        (Plan("", {"linear": Precision.BLOCKS_8}), {"web", "android", "openvino"}),
    ],
)
def test_a_plan_suits_the_targets_that_have_what_its_precisions_need(plan, refusing):
    assert {name for name, kind in TARGETS.items() if not plan.suits(kind())} == refusing


def test_the_passes_and_the_recipes_can_be_named_without_onnxscript():
    code = "import sys, onnxship.quantize.recipes.quantizer; sys.exit('onnxscript' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
