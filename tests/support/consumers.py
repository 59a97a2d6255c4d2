"""The runtimes that users load a release with, each installed into a folder of its own."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).with_name("consumer_scripts")
TRANSFORMERS_JS = "@huggingface/transformers@4.3.2"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def old_runtime(folder):
    """A function that checks a release's test vectors on ONNX Runtime 1.17.1, and gives the files."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "onnxruntime==1.17.1", "numpy<2")
    return lambda release: run(folder / "bin/python", SCRIPTS / "vectors.py", release).split()


def transformers_js(folder):
    """A function that runs a pipeline of transformers.js on a release, in Node."""
    run("npm", "install", "--ignore-scripts", "--prefix", folder, TRANSFORMERS_JS)
    (folder / "pipeline.mjs").write_text((SCRIPTS / "pipeline.mjs").read_text())

    def pipeline(task, release, dtype, given, **options):
        request = {"task": task, "folder": str(release), "dtype": dtype, "given": given, "options": options}
        return json.loads(run("node", folder / "pipeline.mjs", input=json.dumps(request)).splitlines()[-1])

    return pipeline
