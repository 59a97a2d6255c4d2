"""Lets `mlflow.pyfunc.load_model` run a release, through the release's own predict.py.

onnxship copies this file into each model version, under its Apache 2.0 licence. It needs no onnxship.
"""

import json
import os
import sys
import uuid
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np


class _Release:
    def __init__(self, answer: Callable[..., Any]) -> None:
        self._answer = answer

    def predict(self, data: Any) -> Any:
        """`data` is what predict.py takes, a data frame of it, or `{"inputs": ..., "parameters": {...}}`."""
        if isinstance(data, dict) and "inputs" in data and data.keys() <= {"inputs", "parameters"}:
            return self._answer(_plain(data["inputs"]), **_plain(data.get("parameters", {})))
        return self._answer(_plain(data))


def _plain(data: Any) -> Any:
    """MLflow's server hands texts over in arrays, and its batch jobs hand rows over in data frames."""
    if hasattr(data, "columns"):
        return data.iloc[:, 0].tolist() if len(data.columns) == 1 else data.to_dict("records")
    if hasattr(data, "iloc") or (isinstance(data, np.ndarray) and data.dtype.kind in "OU"):
        return data.tolist()
    return data


def _on_tensors(folder: Path, options: dict[str, Any]) -> Callable[..., Any]:
    """For a network of the publisher's own, which has no raw input. `graph` names one of several."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The import reads this.
    import onnxruntime

    settings, sessions = onnxruntime.SessionOptions(), {}
    settings.intra_op_num_threads = options["threads"] or 0
    for graph in json.loads((folder / "onnxship.json").read_bytes())["graphs"]:
        files = {it["variant"]: it["file"] for it in graph["variants"] if it["released"]}
        file = folder / (files[options["variant"]] if options["variant"] else graph["recommended"])
        sessions[graph["name"]] = graph, onnxruntime.InferenceSession(file, settings, options["providers"])

    def answer(tensors: dict[str, Any], graph: str = next(iter(sessions))) -> dict[str, Any]:
        record, session = sessions[graph]
        feed = {it["name"]: np.asarray(tensors[it["name"]], it["dtype"]) for it in record["inputs"]}
        return dict(zip([it.name for it in session.get_outputs()], session.run(None, feed), strict=True))

    return answer


def _load_pyfunc(path: str, options: dict[str, Any]) -> _Release:
    """MLflow calls it by this name. Each predict.py gets its own module, so versions run side by side."""
    script = Path(path, "predict.py")
    spec = spec_from_file_location(f"predict_{uuid.uuid4().hex}", script)
    if script.is_file() and spec and spec.loader:
        module = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        if hasattr(module, "Model"):
            return _Release(module.Model(path, **options))
    return _Release(_on_tensors(Path(path), options))
