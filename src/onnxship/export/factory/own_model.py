"""A factory's graph for a class of the user's that takes the inputs of its checkpoint's processor."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from torch import nn

from onnxship.core.errors import BadInput
from onnxship.core.model_files import list_folder, read_json, read_processor
from onnxship.core.tensors import Tensors
from onnxship.export.factory.graph import Graph
from onnxship.export.network import infer_axes
from onnxship.export.whole_model import input_names
from onnxship.pipelines.base.head import Head
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Reader, Sample, TaskSettings, modality_of
from onnxship.pipelines.readers.picture import PictureReader
from onnxship.pipelines.readers.sound import SoundReader
from onnxship.pipelines.selection import select_samples
from onnxship.pipelines.text_classification import TextOrPairReader
from onnxship.settings import Settings
from onnxship.settings.records import UserFiles

READERS: dict[str, type[Reader[Any]]] = {"audio": SoundReader, "image": PictureReader}
BATCH_SIZES = (2, 1, 1, 1, 1, 1, 1)
"""Each batch counts as one sample, so most rows go alone."""


class OwnHead(Head):
    """Nothing is known of its answers, so it reads no labels."""

    name = "graph_of"


def graph_of(
    model: nn.Module,
    checkpoint: Path,
    data: Path | None,
    *,
    outputs: Sequence[str],
    columns: Mapping[str, str] | None = None,
) -> Graph:
    """Its samples are the rows of `data`, read as for a Hub model, alone and in padded batches."""
    if data is None:
        raise BadInput("graph_of needs real samples. Pass them with --data.")
    settings = Settings.parse({"source": checkpoint, "data": data, "columns": dict(columns or {})})
    modality = modality_of(read_json(checkpoint / "config.json"), read_processor(checkpoint))
    reads = READERS.get(modality, TextOrPairReader)
    reader = reads(UserFiles.of(settings, checkpoint), TaskSettings.of(settings))
    task = HubTask(OwnHead(reader))
    task.check_files(list_folder(checkpoint))
    task.inspect(model)
    selection = select_samples(task)
    rows, lengths = [*selection.held_out, *selection.tuning], reader.lengths

    def encode(samples: Sequence[Sample[Any]]) -> Tensors:
        tensors = reader.encode(samples).tensors
        return {name: tensors[name] for name in input_names(model, tensors)}

    def batches() -> Iterator[Tensors]:
        left, sizes = iter(rows), cycle(BATCH_SIZES)
        while batch := list(islice(left, next(sizes))):
            yield encode(batch)

    probes = [[lengths.shortest], lengths.traced, [lengths.typical]]
    probed = [encode([reader.of_length(rows, length) for length in probe]) for probe in probes]
    seen = [{name: array.shape for name, array in tensors.items()} for tensors in probed]
    axes = infer_axes(seen, seen[0], reader.input_axes, ())
    return Graph(name="model", module=model, outputs=outputs, samples=batches(), axes=axes)
