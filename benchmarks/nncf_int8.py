"""NNCF's default int8, in its own environment. Arguments: FP32.onnx OUT.xml CASE.pickle..."""

import pickle
import sys
from pathlib import Path

import nncf
import openvino

source, out, *cases = sys.argv[1:]
model = openvino.Core().read_model(source)
inputs = [pickle.loads(Path(case).read_bytes())[1]["inputs"] for case in cases]
rows = [{port.any_name: given[port.any_name] for port in model.inputs} for given in inputs]
attends = any(node.get_type_name() == "Softmax" for node in model.get_ops())
kind = nncf.ModelType.TRANSFORMER if attends else None
quantized = nncf.quantize(model, nncf.Dataset(rows), model_type=kind)
openvino.save_model(quantized, out, compress_to_fp16=False)
