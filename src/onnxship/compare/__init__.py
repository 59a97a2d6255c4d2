"""`onnxship compare`: other tools' ONNX files through our gate and benchmark."""
