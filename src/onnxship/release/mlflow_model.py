"""A release in MLflow's terms: a model folder that `mlflow.pyfunc` loads, and metrics.

The folder is written here, since MLflow's own `save_model` needs pandas and loads the model to guess its
requirements.
"""

import platform
import re
from collections.abc import Iterable
from inspect import getsource
from pathlib import Path

import yaml

from onnxship.core.manifest import REQUIREMENTS, Manifest
from onnxship.predict import pyfunc
from onnxship.release import sentences

RELEASE, LOADER = "release", "onnxship_pyfunc"
OPTIONS = {
    "variant": None,
    "threads": None,
    "providers": ["CPUExecutionProvider"],
    "trust_remote_code": False,
}
"""Those of predict.py's `Model`. MLflow lets `model_config` change only what the model lists."""


def write_model(folder: Path, release: Path, files: Iterable[str], run_id: str) -> None:
    """The release's `files` are linked into it, and not copied."""
    for name in files:
        (link := folder / RELEASE / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to((release / name).resolve())
    own = folder / RELEASE / REQUIREMENTS
    packages = own.read_text(encoding="utf-8") if own.exists() else "numpy\nonnxruntime\n"
    python = platform.python_version()
    flavor = {"loader_module": LOADER, "code": "code", "data": RELEASE, "config": OPTIONS}
    flavor |= {"env": {"virtualenv": "python_env.yaml"}, "python_version": python}
    texts = {
        "MLmodel": yaml.safe_dump({"run_id": run_id, "flavors": {"python_function": flavor}}),
        "python_env.yaml": yaml.safe_dump({"python": python, "dependencies": [f"-r {REQUIREMENTS}"]}),
        REQUIREMENTS: f"mlflow\n{packages}",
        f"code/{LOADER}.py": getsource(pyfunc),
    }
    (folder / "code").mkdir()
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def metrics_of(manifest: Manifest) -> dict[str, float]:
    """The recommended file's by their plain names, and each released file's after its graph and variant."""
    metrics: dict[str, float] = {}
    named = [(f"{it.graph}/{it.variant}/", it) for it in manifest.verdicts if it.released]
    for prefix, verdict in [("", sentences.recommended(manifest.graphs[0])), *named]:
        timing = verdict.timing.model_dump(exclude={"runs"}) if verdict.timing else {}
        figures = [(figure.name, figure.value) for figure in verdict.figures]
        for name, value in [*figures, *timing.items(), ("size_bytes", verdict.size_bytes)]:
            if value is not None:  # Of the figures with one name, the main one comes first.
                metrics.setdefault(re.sub(r"[^\w./ -]", "_", prefix + name), value)
    return metrics
