"""Integer files give the same answers on an emulated x86 CPU that has no VNNI."""

import platform
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from onnxship.core.graph_files import save_graph
from onnxship.quantize.recipes import rounding
from onnxship.quantize.recipes.quantizer import Quantizer
from onnxship.quantize.search.rungs import EQUALIZED, INT8, PER_TOKEN
from onnxship.runtimes.targets.server import Server
from support.graphs import graph, normal, relative_error, saved_with_cases

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="no qemu"),
]
RUN = """
import sys, numpy, onnxruntime
x = numpy.load(sys.argv[1])
for file in sys.argv[2:]:
    session = onnxruntime.InferenceSession(file)
    numpy.save(file, numpy.concatenate([session.run(None, {"x": rows})[0] for rows in (x[:1], x[1:])]))
"""


def test_no_recipe_saturates_where_full_range_weights_do(tmp_path, monkeypatch):
    w, rows = normal(771, 50), [1 + normal(9, 771, seed=seed) / 100 for seed in range(1, 5)]
    model = graph("(float[N, 771] x) => (float[N, 50] y) { y = MatMul(x, w) }", w=w)
    working, cases = saved_with_cases(model, tmp_path, rows[1:])
    np.save(tmp_path / "x.npy", rows[0])

    def saved(plan, name):
        quantizer = Quantizer(working, tmp_path / name, cases.paths("tuning"), 1, Server())
        save_graph(quantizer.build(plan), path := tmp_path / f"{name}.onnx")
        return path

    plans = [*INT8[:2], PER_TOKEN, EQUALIZED, replace(INT8[0], gptq=True)]
    files = [saved(plan, plan.title) for plan in plans]
    monkeypatch.setattr(rounding, "pair_scales", lambda rows: rounding.row_scales(rows, 127))
    monkeypatch.setattr(rounding, "PAIR_LIMIT", 254)
    files.append(saved(INT8[0], "full range"))

    emulated = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", RUN]
    subprocess.run([*emulated, tmp_path / "x.npy", *files], check=True)
    *ours, full_range = (relative_error(np.load(f"{file}.npy"), rows[0] @ w) for file in files)
    assert max(ours) < 0.005 and full_range > 10 * max(ours)
