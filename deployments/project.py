"""The files that `onnxship init` puts into a user's project."""

import json
from pathlib import Path

from onnxship.catalog.entries import catalog_schema
from onnxship.core.home import CATALOG

TEMPLATES = Path(__file__).parent
PREFECT_FILE = "prefect.yaml"
SCHEMA_FILE = "models.schema.json"


def write_project(folder: Path) -> dict[Path, bool]:
    """Each file, and whether it was written. The user's own are kept; the schema follows this version."""
    folder.mkdir(parents=True, exist_ok=True)
    written = {}
    for name in (CATALOG, PREFECT_FILE):
        path = folder / name
        written[path] = not path.exists()
        if written[path]:
            path.write_bytes((TEMPLATES / name).read_bytes())
    (folder / SCHEMA_FILE).write_text(json.dumps(catalog_schema(), indent=2) + "\n", encoding="utf-8")
    return written | {folder / SCHEMA_FILE: True}
