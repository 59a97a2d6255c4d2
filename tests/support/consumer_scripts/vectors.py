"""What an app's own test does with test_vectors.json. Prints the files that it checked."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

folder = Path(sys.argv[1])
record = json.loads((folder / "test_vectors.json").read_text(encoding="utf-8"))
assert onnxruntime.__version__ == "1.17.1" and record["vectors"]

for graph, files in record["tolerances"].items():
    for file, tolerances in files.items():
        session = onnxruntime.InferenceSession(str(folder / file))
        for vector in (vector for vector in record["vectors"] if vector["graph"] == graph):
            given = {
                name: np.array(t["values"], t["dtype"]).reshape(t["shape"])
                for name, t in vector["inputs"].items()
            }
            feed = {argument.name: given[argument.name] for argument in session.get_inputs()}
            for name, expected in vector["expected"].items():
                (output,) = session.run([name], feed)
                gaps = np.abs(output.ravel()[:: expected["every"]] - np.array(expected["values"], float))
                assert np.isfinite(output).all() and np.nanmax(gaps) <= tolerances[name], (
                    file,
                    np.nanmax(gaps),
                )
        print(file)
