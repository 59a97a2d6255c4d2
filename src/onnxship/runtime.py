"""Running an ONNX file, the same way in every step."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import onnxruntime as ort

from onnxship import progress
from onnxship.gate.cases import Array, Tensors


class Session:
    def __init__(self, path: Path, threads: int) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # An idle session that spins would take cores from the one being timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs = [tensor.name for tensor in self._session.get_inputs()]
        self.outputs = [tensor.name for tensor in self._session.get_outputs()]

    def __call__(self, inputs: Mapping[str, Array]) -> Tensors:
        """Bind by name. Inputs that the graph has no use for are dropped."""
        with progress.running_samples():
            results = self._session.run(None, {name: inputs[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))
