"""The examples, run as examples/README.md says."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(*command, cwd):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_speech_model_goes_to_a_private_repo(server, hub, tiny, tmp_path):
    hub.seed("lab/phonemes", tiny("phoneme_transcriber"), private=False)

    printed = run(EXAMPLES / "speech_to_hub/publish.sh", "acme", "lab/phonemes", cwd=tmp_path)

    repo = hub.repos["acme/phonemes-onnx"]
    assert repo.private and {"onnx/model.onnx", "onnx/model_optimized.onnx", "vocab.json"} < set(repo.files())
    assert "Published: " in printed and "Recommended: " in printed
