"""What a release's own predict.py answers to the raw inputs of its test vectors."""

import base64
import importlib.util
import json
import pickle
import runpy
import sys
from pathlib import Path


def with_files(value):
    return base64.b64decode(value["base64"]) if "base64" in value else value


assert not any(map(importlib.util.find_spec, ["torch", "onnxship", "prefect"]))
out, folder = map(Path, sys.argv[1:])
model = runpy.run_path(str(folder / "predict.py"))["Model"]()
vectors = json.loads((folder / "test_vectors.json").read_text(), object_hook=with_files)["from_raw_input"]
answers = []
for vector in vectors["vectors"]:
    call = model if vector["call"] == "answer" else model.outputs
    answers.append(call(vector["input"], **vector["options"]))
    model(vector["input"], **vector["options"])
out.write_bytes(pickle.dumps(answers))
