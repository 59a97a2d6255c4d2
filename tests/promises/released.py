"""The releases whose users must be able to upgrade. Each has a folder here, which `record.py` filled."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

RELEASED = [
    "5336386",
    "33c4786",
]
FOLDER = Path(__file__).resolve().parent


def keeps(now, stored):
    """Whether every stored value is still there. Later formats may have more."""
    if isinstance(stored, dict):
        return all(key in now and keeps(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(keeps, now, stored))
    return now == stored


def deployments_of(prefect_file):
    """`{deployment: {parameter: type and default}}`, from the entrypoints that a worker loads."""
    from prefect.flows import load_flow_from_entrypoint

    found = {}
    for deployment in yaml.safe_load(prefect_file.read_text())["deployments"]:
        flow = load_flow_from_entrypoint(deployment["entrypoint"], use_placeholder_flow=False)
        found[f"{flow.name}/{deployment['name']}"] = {
            name: {key: schema[key] for key in ("type", "default") if key in schema}
            for name, schema in flow.parameters.properties.items()
        }
    return found


def run_script(commit, part, folder, **environment):
    """Run one part of the script that a user of `commit` wrote."""
    command = [sys.executable, FOLDER / commit / "user_script.py", part]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
