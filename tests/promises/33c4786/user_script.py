"""What the docs of 33c4786 promise beyond those of 5336386. It must pass as it is, so never edit it.

`names` exports nothing. `runs` needs the files of `inputs.py`, a Hub and a server with the deployments.
"""

import json
import subprocess
import sys
from pathlib import Path

from onnxship import BadInput, ShipCallback, ship

OPTIONS = [
    {"variants": "q4f16", "target": "web", "runner": ["wasm", "webgpu"]},
    {"target": "openvino", "runner": "onnxruntime-1.20"},
    {"target": "genai", "allow": "held"},
]
FORM = {"target": "web", "max_samples": 50, "max_length": 32, "search_seconds": 10}
TASKS = [
    "audio-frame-classification",
    "audio-xvector",
    "depth-estimation",
    "image-segmentation",
    "image-text-to-text",
    "image-to-image",
    "image-to-text",
    "keypoint-detection",
    "mask-generation",
    "multiple-choice",
    "object-detection",
    "text-to-speech",
    "time-series-forecasting",
    "zero-shot-classification",
    "zero-shot-image-classification",
    "zero-shot-object-detection",
]
COMPARE_FLAGS = ["--data", "--preprocess", "--budget", "--max-length", "--batch", "--oldest-runtime"]
COMPARE_FLAGS += ["--provider", "--threads", "--target", "--runner", "--json"]


def command(*arguments, code=0):
    line = [sys.executable, "-m", "onnxship", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == code, (arguments, done.stdout, done.stderr)
    return done.stdout if code == 0 or "--json" in arguments else done.stderr


def names():
    for options in OPTIONS:  # The callback checks its options when it is made.
        assert ShipCallback(**options).error is None
    assert ShipCallback(deployment="ship-model/on-demand", **FORM).error is None

    described = command("compare", "--help")
    assert all(flag in described for flag in COMPARE_FLAGS)
    assert "--runner" in command("verify", "--help")
    assert "openvino" in command("setup", "openvimo", code=2)


def runs():
    source, data = "checkpoints/classifier", {"data": "data/texts.jsonl", "threads": 1}

    release = ship(source, variants="fp32", runner="openvino", out="out", **data)
    written = json.loads(Path("out/onnxship.json").read_text())
    assert written["gate"] and written["incomplete"] is False and written["evidence"]["capped"] is False
    assert all(
        it["version"] and not it["missing"] for it in written["runtimes"] if it["runner"] == "openvino"
    )
    (graph,) = written["graphs"]
    (plain,) = graph["variants"]
    assert plain["passed"] and plain["runtimes"]["openvino"]["outcome"] == "passed"
    assert (plain["first_choice"], graph["together"]) == (None, [])
    assert "is sound" in command("verify", "out", "--runner", "openvino")

    flags = ["--data", data["data"], "--threads", 1]
    (compared,) = json.loads(command("compare", source, release.recommended, *flags, "--json"))["graphs"]
    assert all(file["passed"] and file["figures"] for file in compared["files"])
    command("compare", "checkpoints/retrained", release.recommended, *flags, code=1)

    again = ship(release.recommended, base=source, variants="fp32", out="again", **data)
    assert again.status == "released" and again.recommended.is_file()

    try:
        ship(source, task="?")
    except BadInput as unknown:
        assert all(task in str(unknown) for task in TASKS), unknown
    else:
        raise AssertionError("An unknown task was accepted.")


if __name__ == "__main__":
    {"names": names, "runs": runs}[sys.argv[1]]()
