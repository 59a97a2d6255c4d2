"""Exporting a function of `x`, whose batch and length vary, with no checkpoint around it."""

from functools import partial

import numpy as np
import torch

from onnxship.export import tracing
from onnxship.export.network import Batch, Exportable, Network
from onnxship.export.reference import record_answers
from onnxship.export.routes import Request
from onnxship.gate.cases import Cases
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.pipeline import Pipeline

AXES = {"x": {0: "batch_size", 1: "length"}, "y": {0: "batch_size"}}


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return {"y": self.function(x)}


def values(*shape):
    return {"x": np.random.default_rng(0).normal(size=(*shape, 4)).astype(np.float32)}


def convert(function, tmp_path, traced=(2, 8)):
    probes = {"shortest": (1, 1), "longest": (1, 40), "ragged": (3, 7)}
    batches = [Batch(group, values(*shape), "") for group, shape in probes.items()]
    network = Network("model", Module(function), ["y"], values(*traced), lambda: batches, None)
    model = Exportable(Pipeline(measures={"model": Embeddings()}), [network])
    cases = Cases(tmp_path / "cases")
    record_answers(network, cases)
    fault = partial(tracing.fault_of, model=model, name="model", cases=cases, threads=1)
    return tracing.convert(Request(network, network.example, AXES, 18), tmp_path / "model.onnx", fault)
