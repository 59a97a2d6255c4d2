import shutil

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from onnxship.core.errors import OutsideFault
from onnxship.core.graph_files import save_graph, sidecar_of
from onnxship.export import audit
from onnxship.export.tracing import page_out
from support.steps import Steps


@pytest.fixture
def halved(copy_of):
    """A checkpoint in bf16, and the bytes that it has in fp32."""
    path = copy_of("classifier") / "model.safetensors"
    weights = {name: tensor.to(torch.bfloat16) for name, tensor in load_file(path).items()}
    save_file(weights, path, {"format": "pt"})
    return Steps.of(path.parent), 4 * sum(tensor.numel() for tensor in weights.values())


def test_a_model_beyond_the_containers_memory_is_refused_with_the_amount(halved, tmp_path, monkeypatch):
    steps, size = halved
    monkeypatch.setattr(audit, "CONTAINER_LIMIT", limit := tmp_path / "memory.max")
    monkeypatch.setattr(psutil, "swap_memory", lambda real=psutil.swap_memory: real()._replace(total=0))
    for enough in ("max\n", f"{size * 11 // 10 + 1}\n"):
        limit.write_text(enough)
        audit.check_room(steps.checkpoint)

    limit.write_text(f"{size}\n")
    with pytest.raises(OutsideFault, match=f"needs at least {1.1 * size / 1e9:.3g} GB of memory"):
        steps.exported  # noqa: B018


def test_a_full_disk_refuses_a_new_export_and_not_one_that_is_stored(halved, tiny, monkeypatch):
    steps, size = halved
    stored = Steps.of(tiny("classifier")).exported
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=size)
    )

    with pytest.raises(OutsideFault, match=f"needs at least {5 * size / 1e9:.3g} GB in .* ONNXSHIP_HOME"):
        steps.exported  # noqa: B018
    assert Steps.of(tiny("classifier")).exported.digest == stored.digest


def test_a_modules_weights_move_into_the_graphs_file_and_it_answers_as_before(tmp_path):
    module, x = torch.nn.Linear(1024, 512).eval(), torch.ones(1, 1024)
    expected, before = module(x), module.weight.data_ptr()
    traced = torch.onnx.export(module, (x,), optimize=False, verbose=False).model
    save_graph(traced, path := tmp_path / "model.onnx", sidecar=True)

    page_out(module, traced, path)

    assert str(sidecar_of(path)) in [mapping.path for mapping in psutil.Process().memory_maps()]
    sidecar_of(path).unlink()  # As the next route does.
    assert module.weight.data_ptr() != before and torch.equal(module(x), expected)
