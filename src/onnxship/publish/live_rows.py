"""Today's held-out rows, fed to a live file as its own release would feed them, and to the new files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnxship.checkpoint.rows import rows_of
from onnxship.core.errors import OutsideFault
from onnxship.core.tensors import Model, Models, Tensors
from onnxship.gate.cases import Case, read_case
from onnxship.gate.measures.base import Counts, LabelMetric, Measure
from onnxship.pipelines.base.reader import TaskSettings
from onnxship.pipelines.registry import open_task
from onnxship.pipelines.selection import Selection, without_repeats
from onnxship.publish.pair import Metrics, ReleasePair
from onnxship.settings import Settings

if TYPE_CHECKING:
    from onnxship.export.network import Batch


class Answer(NamedTuple):
    outputs: Tensors
    """Without padding."""
    truth: Any


class Run:
    """A model's answers to the rows. They are scored on the labels as they go by, so one pass serves all."""

    def __init__(self, answers: Iterator[Answer], measure: Measure) -> None:
        self._answers, self._measure = answers, measure
        self._scores: dict[LabelMetric, list[Counts]] = defaultdict(list)

    def __iter__(self) -> Iterator[Answer]:
        for answer in self._answers:
            for metric, counts in self._measure.scores(*answer).items():
                self._scores[metric].append(counts)
            yield answer

    def metrics(self) -> Metrics:
        for _ in self:  # The rows that nothing else has asked for.
            pass
        if not self._scores:
            raise ValueError("none of the labels can be scored with it")
        tables = {metric: np.array(counts, dtype=float) for metric, counts in self._scores.items()}
        output = self._measure.output
        return {it.name: it.figure(rows, output) for it, rows in tables.items() if it.count(rows)}


class Rows:
    """The rows of one graph."""

    def __init__(self, pair: ReleasePair, graph: str) -> None:
        self.pair, self._graph = pair, graph
        # Not so where the user's code makes the tensors, nor where they hold tokens that PyTorch generated.
        self._can_encode = pair.exported.usage is not None and pair.exported.pipeline.single_call

    @property
    def measure(self) -> Measure:
        return self.pair.pipeline.measures[self._graph]

    @property
    def may_misfeed_live(self) -> bool:
        """Whether the live files may do badly only because they are fed the new model's tensors."""
        other_processor = set(self.pair.other_companions) - {"config.json", "generation_config.json"}
        return not self._can_encode and bool(other_processor or self.pair.differ_in("code", "files"))

    def answers_of_pytorch(self) -> Iterator[Answer]:
        """For the new checkpoint."""
        return (Answer(case.expected, case.header.truth) for case in self._cases())

    def run_new(self, models: Models) -> Run:
        return Run(self._on_recorded_tensors(self._answering(models)), self.measure)

    def run_live(self, models: Models) -> Run:
        pair, measure = self.pair, self.measure
        model = with_classes(self._answering(models), *pair.labels)
        if self._can_encode and (pair.other_companions or pair.differ_in("target", "max_length")):
            batches, measure = self._encoded
            rows = next(rows for group, rows in groupby(batches, lambda it: it.group) if group == "held-out")
            return Run((_answer(model, batch) for batch in rows), measure)
        if "tokenizer.json" in pair.other_companions and "tokenizer.json" in pair.live.files:
            measure = measure.with_companions(pair.live_folder)
        return Run(self._on_recorded_tensors(model), measure)

    def _answering(self, models: Models) -> Model:
        pipeline, graph = self.pair.pipeline, self._graph
        if graph in pipeline.chain_ends(graph):
            return pipeline.end_to_end(graph, models)
        return pipeline.answering(graph, models(graph), models)

    def _cases(self) -> Iterator[Case]:
        return map(read_case, self.pair.exported.cases(self._graph).paths("held-out"))

    def _on_recorded_tensors(self, model: Model) -> Iterator[Answer]:
        for case in self._cases():
            yield Answer(case.without_padding(model(case.inputs | case.origin)), case.header.truth)

    @cached_property
    def _encoded(self) -> tuple[Iterable["Batch"], Measure]:
        """Through the live release's tokenizer or processor, at its length and shapes."""
        from onnxship.export.pretrained.batches import Batches

        pair, graph = self.pair, self._graph
        today = open_task(pair.exported.user_files, TaskSettings.of(pair.settings))
        selection = rows_of(today)
        if selection.evidence.fingerprint != pair.exported.evidence.fingerprint:
            raise OutsideFault("The data changed during the run. Run again once it is written.")
        if today.graphs[graph] is not today:
            selection = rows_of(today.graphs[graph])
        selection = without_repeats(selection, today.graphs[graph].encode_row)
        folder = pair.live_folder if pair.other_companions else pair.new_folder
        recorded = pair.live.manifest.settings if pair.live.manifest else {}
        shapes = {name: recorded[name] for name in recorded.keys() & {"target", "max_length"}}
        then = Settings.parse({"source": folder, **shapes})
        as_it_was = {"max_length": then.max_length, "batch_shape": None, "fixed_shapes": then.fixed_shapes}
        files = today.files.model_copy(update={"folder": folder})
        task = today.reopened(files, today.settings.model_copy(update=as_it_was)).graphs[graph]
        task.head.labels = today.graphs[graph].head.labels  # The rows' labels were read as today's classes.
        return Batches(task, Selection([], selection.held_out, selection.evidence)), task.measure


def _answer(model: Model, batch: "Batch") -> Answer:
    outputs = model(batch.inputs)
    real = {name: it[mask] for name, it in outputs.items() if (mask := batch.real(it)) is not None}
    return Answer(outputs | real, batch.truth)


def with_classes(model: Model, own: list[str], wanted: list[str]) -> Model:
    """The model with its scores in the order of the `wanted` labels.

    A label that it lacks is taken for a new name of the class in that place, unless that class is wanted too.
    """
    if own == wanted or not (own and wanted):
        return model
    absent = len(own)
    renamed = {place for place, label in enumerate(own) if label not in wanted}
    columns = [
        own.index(label) if label in own else place if place in renamed else absent
        for place, label in enumerate(wanted)
    ]

    def answer(inputs: Tensors) -> Tensors:
        outputs = model(inputs)
        if (logits := outputs.get("logits")) is None or logits.shape[-1] != len(own):
            return outputs
        never = np.full((*logits.shape[:-1], 1), np.finfo(logits.dtype).min)
        return outputs | {"logits": np.concatenate([logits, never], axis=-1)[..., columns]}

    return answer
