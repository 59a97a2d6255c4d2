"""Files that change after they were pinned are reported as that, and never as a fault of the model."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from onnxship.benchmark.step import benchmark
from onnxship.checkpoint.forms import assembly
from onnxship.checkpoint.step import load_checkpoint
from onnxship.core.errors import BadInput
from onnxship.export.audit import audit
from support.factories import factory_steps
from support.steps import Steps


def cut_off(path):
    path.write_bytes(path.read_bytes()[:100])


@pytest.mark.parametrize("spoil", [cut_off, Path.unlink])
def test_a_checkpoint_that_no_longer_loads(spoil, copy_of):
    steps = Steps.of(folder := copy_of("classifier"), force=True)
    steps.checkpoint = load_checkpoint(steps.settings)
    spoil(folder / "model.safetensors")
    for step in (lambda: audit(steps.checkpoint, steps.settings), lambda: steps.exported):
        with pytest.raises(BadInput, match=f"The checkpoint {folder} changed during the run"):
            step()


def test_a_checkpoint_that_the_benchmark_cannot_load_again(copy_of, monkeypatch):
    """The timing is done in this process, which has imported torch already."""
    monkeypatch.setattr("onnxship.benchmark.step.time_graph", lambda _, graph, __, it: it()(graph))
    steps = Steps.of(folder := copy_of("classifier"), variants="fp32")
    inputs = steps.checkpoint, steps.exported, steps.verified
    cut_off(folder / "model.safetensors")
    with pytest.raises(BadInput, match="changed during the run"):
        benchmark(*inputs, steps.settings.model_copy(update={"force": True}))


def test_a_state_dict_that_is_overwritten_while_it_is_converted(tiny, tmp_path, monkeypatch):
    def cached(*given, store=assembly.cached, **options):
        cut_off(tmp_path / "last.pt")
        return store(*given, **options)

    torch.save(load_file(tiny("classifier") / "model.safetensors"), tmp_path / "last.pt")
    monkeypatch.setattr(assembly, "cached", cached)
    with pytest.raises(BadInput, match="changed while it was being read"):
        Steps.of(tmp_path / "last.pt", base=tiny("classifier"), force=True).checkpoint  # noqa: B018


@pytest.mark.parametrize(
    ("name", "returned"),
    [("weights.pt", "[graph()]"), ("weights.pt", "1 / 0"), ("rows.bin", "1 / 0"), ("factory.py", "1 / 0")],
)
def test_a_factorys_files(name, returned, tmp_path):
    (tmp_path / "rows.bin").write_text("rows")
    steps = factory_steps(tmp_path, returned, data=tmp_path / "rows.bin")
    assert steps.checkpoint
    with (tmp_path / name).open("a") as file:
        file.write("\n# More")
    with pytest.raises(BadInput, match=f"{name} changed during the run"):
        steps.exported  # noqa: B018


def test_a_log_or_a_new_file_in_a_factorys_folder_is_no_change(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.log").write_text("Epoch 1")
    steps = factory_steps(tmp_path, data=tmp_path / "data")
    assert steps.checkpoint
    for name in ("train.log", "features.cache"):
        (tmp_path / "data" / name).write_text("Epoch 2")
    assert steps.exported.graphs
