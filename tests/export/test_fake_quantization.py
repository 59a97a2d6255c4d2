"""A network that was trained with fake quantization, against what torch.ao itself computes."""

import numpy as np
import onnx_ir as ir
import pytest
import torch

from onnxship.runtimes.onnx_runtime import Session
from support.graphs import relative_error
from support.steps import Steps

FACTORY = """
import torch
from torch import nn
from torch.ao import quantization as ao

import onnxship


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stub, self.conv, self.relu = ao.QuantStub(), nn.Conv2d(3, 16, 3), nn.ReLU()
        self.linear = nn.Linear(16 * 36, 32)

    def forward(self, x):
        return self.linear(self.relu(self.conv(self.stub(x))).flatten(1))


def trained():
    torch.manual_seed(0)
    network = Network()
    network.qconfig = ao.get_default_qat_qconfig("BACKEND")
    ao.fuse_modules_qat(network, [["conv", "relu"]], inplace=True)
    ao.prepare_qat(network, inplace=True)
    network(torch.randn(64, 3, 8, 8))
    return network.eval()


def build(checkpoint, data):
    samples = [{"x": torch.randn(2, 3, 8, 8)} for _ in range(12)]
    return [onnxship.Graph(name="model", module=trained(), samples=samples, outputs=["y"])]
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("backend", ["x86", "qnnpack"])
def test_the_int8_file_has_the_learned_scales_and_rounds_as_training_did(backend, tmp_path):
    (factory := tmp_path / "factory.py").write_text(code := FACTORY.replace("BACKEND", backend))
    exec(code, own := {})
    network, x = own["trained"]().apply(torch.ao.quantization.disable_observer), torch.randn(2, 3, 8, 8)
    steps = Steps.of(factory, factory=f"{factory}:build", variants="fp32,int8", threads=1)

    int8, fp32 = (steps.verified.folder / steps.verdict(variant).file for variant in ("int8", "fp32"))

    stored = [
        it.inputs[1].const_value.numpy() for it in ir.load(int8).graph if it.op_type == "DequantizeLinear"
    ]
    learned = [module.scale.numpy() for module in network.modules() if hasattr(module, "fake_quant_enabled")]
    assert len(learned) == len(stored) and steps.verdict("int8").recipe.name == "learned scales"
    assert (
        np.isclose(np.concatenate(learned)[:, None], np.hstack(stored), rtol=1e-4, atol=0).any(axis=1).all()
    )
    rounded, unrounded = (
        relative_error(Session(it, 1)({"x": x.numpy()})["y"], network(x).detach().numpy())
        for it in (int8, fp32)
    )
    assert rounded < unrounded / 2 < 0.05
    assert "trained with fake quantization" in steps.exported.notes[0]
