"""raw_text.py MODEL TEXT...: a raw-input file's outputs, with only ONNX Runtime and its extensions."""

import json
import sys

import onnxruntime
import onnxruntime_extensions

options = onnxruntime.SessionOptions()
options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
session = onnxruntime.InferenceSession(sys.argv[1], options)
for text in sys.argv[2:]:
    outputs = zip(session.get_outputs(), session.run(None, {"text": [text]}), strict=True)
    print(json.dumps({output.name: values.tolist() for output, values in outputs}))
