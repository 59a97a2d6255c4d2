"""Factories written into a folder, as a user would have them."""

import textwrap

from support.steps import Steps

HEAD = """\
import torch
from torch import nn
from onnxship import Graph
from onnxship import Metric

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(32, 32)

    def forward(self, x):
        return self.layer(x)

def rows(count=24, batch=2):
    return [{"x": torch.randn(batch, 2 + n % 5, 32)} for n in range(count)]

def graph(**changes):
    usual = dict(name="net", module=Net(), samples=rows(), outputs=["y"], axes={"x": {0: "B", 1: "T"}})
    return Graph(**usual | changes)
"""


def factory_steps(folder, returned="[graph()]", code="", **options):
    """The steps for a factory that returns `returned`, after `code`."""
    source = f"{HEAD}{textwrap.dedent(code)}\ndef build(checkpoint, data):\n    return {returned}\n"
    (folder / "factory.py").write_text(source)
    (folder / "weights.pt").write_bytes(b"the factory's own format")
    return Steps.of(
        folder / "weights.pt", factory=f"{folder}/factory.py:build", out=folder / "out", **options
    )
