"""int8 for convolutional networks: activation ranges fixed beforehand, from the tuning rows.

Scaling activations as they come makes a convolution slower than in fp32.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import onnx_ir as ir
from onnxruntime import quantization

from onnxship import progress
from onnxship.gate.cases import Tensors, read_case
from onnxship.graph_files import sidecar_of

PERCENTILE = 99.999
MOST_ROWS = 48


class _Rows(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Gives the calibrator one row at a time: it would stack them, whatever their lengths and sizes."""

    def __init__(self, cases: Sequence[Path], inputs: Collection[str]) -> None:
        self._cases, self._inputs = cases, inputs
        self._next: Iterator[Path] = iter(())

    def __len__(self) -> int:
        return len(self._cases)

    def set_range(self, start_index: int, end_index: int) -> None:
        progress.report("calibrating", start_index / len(self))
        self._next = iter(self._cases[start_index:end_index])

    def get_next(self) -> Tensors | None:
        path = next(self._next, None)
        return None if path is None else {name: read_case(path).inputs[name] for name in self._inputs}


def static_int8(source: Path, cases: Sequence[Path], scratch: Path) -> ir.Model:
    inputs = [str(value.name) for value in ir.load(source).graph.inputs]
    target = scratch / "static.onnx"
    with progress.running_samples():
        quantization.quantize_static(
            source,
            target,
            _Rows(cases, inputs),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=["Conv", "Relu", "Clip", "Add", "MaxPool"],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # Full-range weights can saturate on x86 without VNNI.
            calibrate_method=quantization.CalibrationMethod.Percentile,
            use_external_data_format=sidecar_of(source).exists(),
            extra_options={"CalibStridedMinMax": 1, "CalibPercentile": PERCENTILE},
        )
    return ir.load(target)
