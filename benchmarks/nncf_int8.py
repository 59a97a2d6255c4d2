"""NNCF's default int8 for a transformer, in its own environment. Arguments: FP32.onnx OUT.xml CASE.npz..."""

import sys

import nncf
import numpy as np
import openvino

source, out, *cases = sys.argv[1:]
model = openvino.Core().read_model(source)
rows = [{port.any_name: np.load(case)[f"inputs/{port.any_name}"] for port in model.inputs} for case in cases]
quantized = nncf.quantize(model, nncf.Dataset(rows), model_type=nncf.ModelType.TRANSFORMER)
openvino.save_model(quantized, out, compress_to_fp16=False)
