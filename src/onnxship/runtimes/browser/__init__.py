"""ONNX Runtime Web in a real Chromium: `runner` starts a `worker`, which opens a `page`."""
