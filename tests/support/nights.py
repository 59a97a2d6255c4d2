"""The per-model flow as plain calls, and what tests of unattended runs share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from safetensors.numpy import load_file, save_file

from onnxship.publish.plan import make_plan
from onnxship.publish.preflight import load_and_plan
from onnxship.publish.step import publish_release
from support.steps import Steps


def night(source, **options):
    steps = Steps.of(source, **options)
    steps.checkpoint, plan = load_and_plan(steps.settings)
    if plan.needs_export:
        plan = make_plan(steps.checkpoint, steps.exported, steps.settings)
    if plan.standing:
        return plan.standing
    steps.kept = plan.kept
    with steps.stage() as (folder, release):
        published = publish_release(folder, steps.exported, steps.settings) if plan.publish else None
    return plan.explain(release, published)


def retrain(folder, tensor="classifier.weight", factor=-1):
    """Other weights in the same checkpoint."""
    weights = load_file(folder / "model.safetensors")
    weights[tensor] = weights[tensor] * factor
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def write_catalog(folder, models, **defaults):
    """`models` maps each name to its source. One thread and one file keep a run short."""
    entries = {name: {"source": str(source)} for name, source in models.items()}
    catalog = {"defaults": {"variants": "fp32", "threads": 1, **defaults}, "models": entries}
    (folder / "models.yaml").write_text(yaml.safe_dump(catalog, sort_keys=False))
    return folder / "models.yaml"


def command(*arguments):
    return [sys.executable, "-m", "onnxship", *map(str, arguments)]


def onnxship(*arguments, code=0, cwd=None, **environment):
    variables = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    done = subprocess.run(
        command(*arguments), cwd=cwd, env=variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def nightly(catalog, *arguments, **options):
    """`{model: (status, detail)}`."""
    printed = onnxship("nightly", "--catalog", catalog, "--json", *arguments, **options).stdout
    return {found["model"]: (found["status"], found["detail"]) for found in json.loads(printed)}


def copy_example(name, folder):
    return shutil.copytree(Path(__file__).parents[2] / "examples" / name, folder / name)
