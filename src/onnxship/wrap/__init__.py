"""`--raw-input`: one ONNX file from raw data to the answer, around the recommended file."""
