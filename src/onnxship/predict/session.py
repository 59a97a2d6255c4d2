"""One ONNX file in ONNX Runtime."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnxship.predict.tensors import Tensors

NUMPY_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


class Session:
    def __init__(self, path: Path, threads: int | None, providers: Sequence[str]) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The import reads this.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = 3
        # A plan for each length of input would hold its memory a second time.
        options.enable_mem_pattern = False
        self._session = onnxruntime.InferenceSession(str(path), options, providers=list(providers))
        taken = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
        self._types = {it.name: NUMPY_TYPES.get(it.type, it.type[len("tensor(") : -1]) for it in taken}
        self._outputs = [it.name for it in self._session.get_outputs()]
        self.shapes: dict[str, list[int | str]] = {it.name: it.shape for it in self._session.get_inputs()}

    def __call__(self, inputs: Tensors) -> Tensors:
        """Bind by name. Inputs that the graph has no use for are dropped."""
        feed = {name: np.asarray(inputs[name], kind) for name, kind in self._types.items() if name in inputs}
        return dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))

    def fixed_length(self, name: str) -> int | None:
        """The one length that this input takes after its batch axis. None if it takes any."""
        sizes = self.shapes.get(name, [])[1:2]
        return sizes[0] if sizes and isinstance(sizes[0], int) else None
