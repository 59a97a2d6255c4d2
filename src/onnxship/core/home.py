"""Where onnxship keeps its own files."""

import os
from datetime import datetime
from pathlib import Path

import platformdirs

from onnxship.core.errors import BadInput
from onnxship.core.paths import expanded, is_address

LOG_VARIABLE = "ONNXSHIP_LOG"
CATALOG_VARIABLE = "ONNXSHIP_CATALOG"
REPORTS_VARIABLE = "ONNXSHIP_REPORTS_ADDRESS"
"""`serve` tells its runs where its server has the folder of reports."""
CATALOG = "models.yaml"
SNAPSHOTS = "onnxship-checkpoints"
"""The folder in which live models are saved for a run."""
OF_A_TRAINER = "trainer-"
"""How the name of a snapshot starts that lies in the output folder of its Trainer."""


def home() -> Path:
    return _folder_in("ONNXSHIP_HOME") or platformdirs.user_cache_path("onnxship")


def output_root() -> Path:
    """The one folder in which a deployment may write releases."""
    return _folder_in("ONNXSHIP_OUTPUT_ROOT") or (home() / "releases").resolve()


def reports_folder() -> Path:
    """The local copies of reports, which quote the user's rows."""
    return home() / "reports"


def catalog_path() -> Path:
    """A catalog can name code to run, so whoever starts the worker chooses it, and no form does."""
    return expanded(os.environ.get(CATALOG_VARIABLE) or CATALOG).absolute()


def new_log(label: str) -> Path:
    return home() / "logs" / f"{label}-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.log"


def _folder_in(variable: str) -> Path | None:
    chosen = os.environ.get(variable)
    if chosen and is_address(chosen):
        raise BadInput(f"{variable} is the address {chosen}. Set it to a folder on this machine.")
    return expanded(chosen).resolve() if chosen else None
