"""The process in which the web target runs a file: ONNX Runtime Web in a real Chromium."""
