"""Where onnxship keeps its own files."""

import os
from datetime import datetime
from pathlib import Path

import platformdirs

from onnxship.core.paths import expanded

LOG_VARIABLE = "ONNXSHIP_LOG"
CATALOG_VARIABLE = "ONNXSHIP_CATALOG"
CATALOG = "models.yaml"
SNAPSHOTS = "onnxship-checkpoints"
"""The folder in which live models are saved for a run."""


def home() -> Path:
    chosen = os.environ.get("ONNXSHIP_HOME")
    return expanded(chosen).resolve() if chosen else platformdirs.user_cache_path("onnxship")


def output_root() -> Path:
    """The one folder in which a deployment may write releases."""
    chosen = os.environ.get("ONNXSHIP_OUTPUT_ROOT")
    return (expanded(chosen) if chosen else home() / "releases").resolve()


def catalog_path() -> Path:
    """A catalog can name code to run, so whoever starts the worker chooses it, and no form does."""
    return expanded(os.environ.get(CATALOG_VARIABLE) or CATALOG).absolute()


def new_log(label: str) -> Path:
    return home() / "logs" / f"{label}-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.log"
