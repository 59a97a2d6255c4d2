"""Where onnxship keeps its own files."""

import os
from datetime import datetime
from pathlib import Path

import platformdirs

LOG_VARIABLE = "ONNXSHIP_LOG"
CATALOG_VARIABLE = "ONNXSHIP_CATALOG"
CATALOG = "models.yaml"
SNAPSHOTS = "onnxship-checkpoints"
"""The folder in which live models are saved for a run."""


def home() -> Path:
    chosen = os.environ.get("ONNXSHIP_HOME")
    return Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("onnxship")


def output_root() -> Path:
    """The one folder in which a deployment may write releases."""
    chosen = os.environ.get("ONNXSHIP_OUTPUT_ROOT")
    return (Path(chosen).expanduser() if chosen else home() / "releases").resolve()


def catalog_path() -> Path:
    """A catalog can name code to run, so whoever starts the worker chooses it, and no form does."""
    return Path(os.environ.get(CATALOG_VARIABLE) or CATALOG).expanduser().absolute()


def new_log(label: str) -> Path:
    return home() / "logs" / f"{label}-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.log"
