"""What every layer may use: errors, the manifest, the store, child processes and ONNX files."""
