"""The proof that an ONNX file answers as the checkpoint does."""
