"""Small graphs, written in ONNX's text format."""

import numpy as np
import onnx
import onnx_ir as ir

from onnxship.graph_files import save_graph
from onnxship.runtime import Session


def graph(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> graph {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in weights.items()
    )
    return ir.from_proto(model)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def run(model, tmp_path, **inputs):
    save_graph(model, tmp_path / "run.onnx")
    onnx.checker.check_model(tmp_path / "run.onnx", full_check=True)
    (output,) = Session(tmp_path / "run.onnx", 1)(inputs).values()
    return output


def relative_error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def operators(model):
    return [node.op_type for node in model.graph]
