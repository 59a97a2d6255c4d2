"""Small graphs, written in ONNX's text format."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from onnxship.core.graph_files import save_graph
from onnxship.gate.cases import Case, Cases
from onnxship.runtimes.onnx_runtime import Session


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


def as_loaded(model, tmp_path):
    """The operators that are left after ONNX Runtime's own fusions."""
    save_graph(model, tmp_path / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    return operators(ir.load(tmp_path / "loaded.onnx"))


def saved_with_cases(model, folder, tuning=(), held_out=()):
    """The graph as graph-optimize leaves it, and cases that hold its own answers to these values of `x`."""
    save_graph(model, folder / "working/plain.onnx", sidecar=True)
    session, cases = Session(folder / "working/plain.onnx", 1), Cases(folder / "cases")
    rows = [*(("tuning", x) for x in tuning), *(("held-out", x) for x in held_out)]
    for number, (group, x) in enumerate([*rows, *(("typical", x) for _, x in rows[-1:])]):
        cases.add(number, Case.of(group, {"x": x}, session({"x": x}), {}))
    return folder / "working", cases
