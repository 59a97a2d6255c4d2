import numpy as np
import onnx
import onnx_ir as ir
from hypothesis import given
from hypothesis import strategies as st

from onnxship.core import graph_files
from onnxship.core.graph_files import files_of, save_graph
from onnxship.runtimes.onnx_runtime import Session
from support.graphs import graph, normal

LOOKUP = "(int64[N] x) => (float[N] y) { y = Gather(w, x) }"


@given(st.sampled_from([0, 1, 31, 32, 4095, 4096, 524288]) | st.integers(0, 5000))
def test_streaming_writes_what_protobuf_would(tmp_path_factory, size):
    path = tmp_path_factory.getbasetemp() / "streamed.onnx"
    model = graph(LOOKUP, w=normal(size), scalar=np.array(3))
    save_graph(model, path)
    assert onnx.load(path).graph.initializer == ir.to_proto(model).graph.initializer
    assert onnx.load(path).graph.node == ir.to_proto(model).graph.node


def test_weights_that_do_not_fit_go_to_a_sidecar_that_moves_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_files, "LARGEST_INLINE", 1000)
    path, w = tmp_path / "first/model.onnx", normal(1000)
    for _ in range(2):
        save_graph(graph(LOOKUP, w=w), path)
    assert [(file.name, file.stat().st_size) for file in files_of(path)][1] == ("model.onnx_data", 4000)

    moved = path.parent.rename(tmp_path / "second") / "model.onnx"
    assert Session(moved, 1)({"x": np.array([999])})["y"] == w[999]

    save_graph(graph(LOOKUP, w=w[:10]), moved)
    assert files_of(moved) == [moved]
