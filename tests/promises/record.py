"""Store what the installed onnxship writes, for later releases to be tested against.

At a release, write tests/promises/<commit>/catalog.yaml with entries for what is new, and run:

    PYTHONPATH=tests python -m promises.record <commit>
"""

import json
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml
from promises.inputs import write_project
from promises.released import FOLDER, deployments_of

from support.hub import HubStandIn
from support.nights import night, onnxship

INGREDIENTS = ("source", "settings", "fingerprints", "evidence")
KEPT_WHOLE = ("labelled", "prompts", "factory")


def record(stored, hub):
    for folder in ("init", "holds", "formats"):
        (stored / folder).mkdir(exist_ok=True)
    onnxship("init", cwd=stored / "init")
    write_json(stored / "deployments.json", deployments_of(stored / "init/prefect.yaml"))

    catalog = yaml.safe_load(write_project(Path(), stored).read_text())
    entries = {name: catalog["defaults"] | entry for name, entry in catalog["models"].items()}
    live = {}
    for name, options in entries.items():
        out = Path("releases", name)
        if name.startswith("held-"):
            night(**entries["texts"] | {"push": options["push"]}, out=out)
            manifest = json.loads((out / "onnxship.json").read_text())
            night(**options, out=out)
            onnxship("rollback", options["push"])
            holds = hub.repos[options["push"]].files()["onnxship-holds.json"]
            (stored / f"holds/{name}.json").write_bytes(holds)
        else:
            night(**options, out=out)
            manifest = json.loads((out / "onnxship.json").read_text())
        live[name] = {key: manifest[key] for key in INGREDIENTS}
        for stem in ("onnxship", "test_vectors") if name in KEPT_WHOLE else ():
            content = json.loads((out / f"{stem}.json").read_text())
            (stored / f"formats/{stem}-{name}.json").write_text(json.dumps(content, separators=",:") + "\n")
    write_json(stored / "ingredients.json", live)


def write_json(path, content):
    path.write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    with (
        TemporaryDirectory() as work,
        chdir(work),
        HubStandIn() as hub,
        pytest.MonkeyPatch.context() as patch,
    ):
        hub.connect(patch, Path(work, "hf-home"))
        patch.setenv("ONNXSHIP_HOME", str(Path(work, "home")))
        record(FOLDER / sys.argv[1], hub)
