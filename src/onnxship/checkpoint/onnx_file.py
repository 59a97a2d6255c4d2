"""Pinning an ONNX file whose checkpoint is gone. The file is then its own reference."""

import shutil
from pathlib import Path

from onnxship.checkpoint.forms.assembly import Companions, Plain, fetched, rewritten
from onnxship.checkpoint.origin import Origin, locate
from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import Look, Preview, SavedModel, named_code, task_and_rows
from onnxship.core.errors import BadInput
from onnxship.core.model_files import ONNX_INTERFACE, ONNX_SOURCE, update_json
from onnxship.settings import Settings

NOTE = (
    "The source is an ONNX file, and is its own reference: where a figure names PyTorch, it means that file."
)


def pin(settings: Settings, look: Look) -> Checkpoint:
    origin = _with_companions(settings)
    assert origin.folder
    companions = [*origin.companions(), *named_code(origin.folder)]
    weights = [name for name in origin.files if name.startswith(ONNX_SOURCE)]
    saved = SavedModel(origin, origin.folder, weights, companions)
    task, selection = task_and_rows(saved.folder, saved.companions, settings)
    look(Preview(saved, (task, selection)))
    evidence = selection.evidence.model_copy(update={"reference": "the source file"})
    checkpoint = saved.checkpoint(settings, task.name, evidence, [NOTE, *selection.notes])
    return checkpoint.model_copy(update={"kind": "onnx"})


def _with_companions(settings: Settings) -> Origin:
    """A folder in the store with the graph, and the config and tokenizer from beside it or `--base`."""
    from onnxship.core.graph_files import external_files, read_foreign, save_graph, variant_of

    found, path = locate(settings.source, settings.revision), Path(settings.source)
    model = read_foreign(path)
    if (variant := variant_of(model)) != "fp32":
        raise BadInput(
            f"{path} has {variant} weights, and onnxship starts from fp32 ones. Give the fp32 file."
        )
    home = (
        path.parent.parent if path.parent.name == "onnx" and "config.json" not in found.files else path.parent
    )
    own, base = Origin.of_folder(home, found.name), locate(settings.base) if settings.base else None
    if not (configured := next((it for it in (own, base) if it and "config.json" in it.files), None)):
        raise BadInput(
            f"There is no config.json beside {path}, so its task and its inputs are unknown. "
            "Name the model that it was made or fine-tuned from with --base."
        )
    companions, config = Companions.gather(own, base, settings), fetched(configured, ["config.json"])

    def write(folder: Path) -> Plain:
        companions.copy(folder, with_modules=True)
        shutil.copyfile(config["config.json"], folder / "config.json")
        save_graph(model, folder / ONNX_SOURCE)
        update_json(folder / ONNX_INTERFACE, {"outputs": [value.name for value in model.graph.outputs]})
        return Plain()

    graph = {name: path.parent / name for name in external_files(path)} | {ONNX_SOURCE: path}
    sources = [graph, config, companions.modules | companions.files]
    return rewritten(found, sources, "onnx", write, force=settings.force).noting(*companions.notes)
