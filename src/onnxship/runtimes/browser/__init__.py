"""ONNX Runtime Web in a real Chromium: `runner` starts the process in `page`."""
