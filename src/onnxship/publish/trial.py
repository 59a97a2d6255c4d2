"""Run the live files on today's rows, to see whether the new release answers worse, or in another space."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import numpy as np

from onnxship.core import progress
from onnxship.core.errors import BadInput, first_line, tolerated
from onnxship.core.machine import take_turn
from onnxship.core.manifest import Figure, GraphRecord
from onnxship.core.tensors import Array, Model, Models
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate import wording
from onnxship.gate.budget import Budget, drop_figure
from onnxship.gate.measures.base import Counts, LabelMetric
from onnxship.gate.measures.classes import TopChoice
from onnxship.pipelines.pipeline import Pipeline
from onnxship.publish.answers import Answers, labels_in
from onnxship.publish.classes import has_collapsed, swapped_classes
from onnxship.publish.comparison import Change, compare_interface
from onnxship.publish.embedding_space import ADVICE, gives_embeddings, shift_in_rows, shift_in_vectors
from onnxship.publish.ingredients import same_checkpoint
from onnxship.publish.live_model import LiveFile, LiveModel
from onnxship.publish.live_rows import (
    Rows,
    can_encode_again,
    encoded_rows,
    recorded_answers,
    recorded_rows,
    with_classes,
)
from onnxship.settings import Settings

T = TypeVar("T")
Metrics = dict[str, Figure]


class _DoesNotRun(Exception):
    """A live file, or its tokenizer or processor, cannot take today's rows."""


class Trial:
    def __init__(self, live: LiveModel, exported: Export, settings: Settings) -> None:
        self._live, self._exported, self._settings = live, exported, settings
        self._was, self._now = live.tree.manifest, live.new.manifest
        self._is_same_checkpoint = self._was is not None and same_checkpoint(self._was, self._now)
        self._is_fed_alike = self._was is not None and (
            self._was.fingerprints.get("files") == self._now.fingerprints.get("files")
            and self._was.settings.get("max_length") == self._now.settings.get("max_length")
        )
        self._live_rows: dict[str, Rows] = {}

    def changes(self) -> Iterator[Change]:
        live, stored = self._live, self._exported.pipeline
        for file in live.files:
            if file.record is None and file.path == file.successor and (found := live.interface(file)):
                yield from compare_interface(file.path, *found, file.graph)
        for graph in self._now.graphs:
            files = [file for file in live.files if file.graph.name == graph.name]
            # Graphs that answer together, as an encoder and its decoder do, are tried with the last of them.
            if stored.graphs_for(graph.name)[-1] == graph.name:
                files = [file for file in files if not live.is_unchanged(live.beside(file, stored))]
                yield from self._graph_changes(graph, files)
        if self._shift_in_vectors:
            yield Change("embeddings", self._shift_in_vectors)

    def _graph_changes(self, graph: GraphRecord, files: list[LiveFile]) -> Iterator[Change]:
        has_labels = any(_recorded(graph, verdict.file) for verdict in graph.variants)
        if has_labels:
            for file in files:
                yield from self._metric_changes(file)
        # A file that the manifest does not describe need not have been made of the live checkpoint.
        is_same = self._is_same_checkpoint and (self._is_fed_alike or not gives_embeddings(self._now))
        files = [file for file in files if not (is_same and file.record)]
        if not files:
            return
        exact = min(files, key=lambda file: (VARIANTS[file.variant].lossy, VARIANTS[file.variant].four_bit))
        if gives_embeddings(self._now):
            if not self._shift_in_vectors:
                yield from self._space_changes(exact)
        elif not has_labels and (exact.record is None or _recorded(exact.record, exact.path)):
            yield from self._unscored_changes(exact)
        elif isinstance(self._pipeline.measures[graph.name], TopChoice):
            yield from self._class_changes(exact, has_labels=has_labels)

    def _metric_changes(self, file: LiveFile) -> Iterator[Change]:
        """The live manifest's own figures stand in only where the live files cannot be fed as they were."""
        recorded = _recorded(file.record, file.path) if file.record else {}
        baselines = []
        try:
            baselines.append((self._run_live(file, _score), "on the same"))
        except _DoesNotRun as failure:
            if recorded and self._was and self._was.evidence.fingerprint == self._now.evidence.fingerprint:
                baselines.append((recorded, "on the same"))
            elif not (self._is_same_checkpoint and file.record):
                yield _not_comparable("metric", file, failure)
        if recorded and self._inputs_may_differ:
            baselines.append((recorded, "as it was recorded, and now on"))
        if not any(before for before, _ in baselines):
            return
        name, successors = file.graph.name, self._live.successors(self._live.beside(file, self._pipeline))
        with take_turn(alone=False):
            rows = recorded_rows(self._exported, name, self._pipeline.measures[name])
            after = _score(self._answering(name, successors), rows)
        for now in after.values():
            falls = (
                self._fall(file, before[now.name], now, rows_are)
                for before, rows_are in baselines
                if now.name in before
            )
            if fall := next(filter(None, falls), None):
                yield fall

    def _fall(self, file: LiveFile, was: Figure, now: Figure, rows_are: str) -> Change | None:
        if was.value is None or now.value is None:
            return None
        variant = next(verdict.variant for verdict in file.graph.variants if verdict.file == file.successor)
        if (drop := Budget({}, self._settings.budget, variant).bind(drop_figure(now, was.value))).passed:
            return None
        new = "" if file.successor == file.path else f" in {file.successor}"
        return Change(
            "metric",
            f"{now.name} of {file.path} went from {wording.number(now, was.value)} to "
            f"{wording.number(now, now.value)}{new} {rows_are} {now.count} {now.unit}, "
            f"and metric_drop must be {wording.limit(drop)}.",
        )

    def _space_changes(self, file: LiveFile) -> Iterator[Change]:
        def shift(model: Model, rows: Rows) -> str | None:
            return shift_in_rows(self._vector_pairs(file, model, rows), file.variant, self._settings.budget)

        try:
            if found := self._run_live(file, shift):
                yield Change("embeddings", found)
        except _DoesNotRun as failure:
            yield _not_comparable("embeddings", file, failure, ADVICE)

    def _vector_pairs(self, file: LiveFile, model: Model, rows: Rows) -> Iterator[tuple[Array, Array]]:
        new, main = recorded_answers(self._exported, file.graph.name), rows.measure.output
        for (was, _), (now, _) in zip(rows.answered_by(model), new, strict=True):
            names = [main] if main in now else [name for name in now if now[name].dtype.kind == "f"]
            yield from ((was[name], now[name]) for name in names)

    def _unscored_changes(self, file: LiveFile) -> Iterator[Change]:
        """Without labels, only a model that answers as the live one does is known to be no worse."""
        measure = self._pipeline.measures[file.graph.name]

        def main_figure(model: Model, rows: Rows) -> Figure:
            pairs = zip(
                recorded_answers(self._exported, file.graph.name), rows.answered_by(model), strict=True
            )
            return measure.figures(
                [measure.observe(now.outputs, was.outputs, now.truth) for now, was in pairs]
            )[0]

        try:
            figure = self._run_live(file, main_figure)
        except _DoesNotRun as failure:
            yield _not_comparable("metric", file, failure)
            return
        variant = file.variant if VARIANTS[file.variant].lossy else "int8"
        if not (figure := Budget(measure.limits, self._settings.budget, variant).bind(figure)).passed:
            yield Change(
                "metric",
                f"The checkpoint answers otherwise than the live {file.path}: {figure.name} is "
                f"{wording.number(figure, figure.value)} on {figure.count} {figure.unit}. "
                "Only labels in --data could show that it is no worse.",
            )

    def _class_changes(self, file: LiveFile, *, has_labels: bool) -> Iterator[Change]:
        """What a metric misses. Against swapped classes the new file only seems better."""
        if self._now.evidence.builtin or (has_labels and file.record):
            return

        def choices(model: Model, rows: Rows) -> list[Array]:
            sides = rows.answered_by(model), recorded_answers(self._exported, file.graph.name)
            picked = (
                [it.outputs[rows.measure.output].argmax(axis=-1).ravel() for it in side] for side in sides
            )
            return list(map(np.concatenate, picked))

        with suppress(_DoesNotRun):  # With labels, the metric has said so.
            was, now = self._run_live(file, choices)
            if has_labels and (swap := swapped_classes(was, now)):
                yield Change(
                    "labels", f"The classes seem to be in another order than in the live {file.path}: {swap}."
                )
            elif not has_labels and has_collapsed(was, now):
                yield Change(
                    "metric", f"The checkpoint gives all rows one class, and the live {file.path} does not."
                )

    def _run_live(self, file: LiveFile, work: Callable[[Model, Rows], T]) -> T:
        """The Hub's faults come before the block, in which any error is one of the live files."""
        live, name = self._live, file.graph.name
        models = live.opener(live.beside(file, self._pipeline), self._pipeline)
        labels = labels_in(live.tree.read), labels_in(live.new.read)
        if live.other_companions:
            live.fetch_companions()
        progress.report(f"running the live {file.path} on today's rows")
        with take_turn(alone=False), tolerated(f"Running the live {file.path}") as outcome:
            try:
                return work(with_classes(self._answering(name, models), *labels), self._rows_for_live(name))
            except BadInput as refusal:  # Its advice is about a checkpoint.
                raise ValueError(first_line(refusal).partition(". ")[0]) from refusal
        raise _DoesNotRun(outcome.cause.replace(f"{live.folder}/", "").replace(str(live.folder), "it"))

    def _rows_for_live(self, graph: str) -> Rows:
        live, exported, measure = self._live, self._exported, self._pipeline.measures[graph]
        if graph in self._live_rows:
            return self._live_rows[graph]
        other_shapes = self._was is None or any(
            self._was.settings.get(name) != self._now.settings.get(name) for name in ("target", "max_length")
        )
        if can_encode_again(exported) and (live.other_companions or other_shapes):
            folder = live.folder if live.other_companions else live.new.folder
            rows = encoded_rows(exported, graph, folder, self._was, self._settings)
        else:
            has_own = "tokenizer.json" in live.other_companions and (live.folder / "tokenizer.json").exists()
            rows = recorded_rows(
                exported, graph, measure.with_companions(live.folder) if has_own else measure
            )
        return self._live_rows.setdefault(graph, rows)

    @cached_property
    def _inputs_may_differ(self) -> bool:
        """Whether the live files may do badly only because they are fed the new model's tensors."""
        if self._was is None or can_encode_again(self._exported):
            return False
        other_code = any(
            self._was.fingerprints.get(it) != self._now.fingerprints.get(it) for it in ("code", "files")
        )
        return other_code or bool(
            set(self._live.other_companions) - {"config.json", "generation_config.json"}
        )

    @cached_property
    def _shift_in_vectors(self) -> str | None:
        if not (self._was and gives_embeddings(self._now)):
            return None
        return shift_in_vectors(Answers.of(self._live.tree.read), Answers.of(self._live.new.read))

    @cached_property
    def _pipeline(self) -> Pipeline:
        return self._exported.open_pipeline()

    def _answering(self, graph: str, models: Models) -> Model:
        if graph in self._pipeline.chain_ends(graph):
            return self._pipeline.end_to_end(graph, models)
        return self._pipeline.answering(graph, models(graph), models)


def _score(model: Model, rows: Rows) -> Metrics:
    scores: dict[LabelMetric, list[Counts]] = defaultdict(list)
    for outputs, truth in rows.answered_by(model):
        for metric, counts in rows.measure.scores(outputs, truth).items():
            scores[metric].append(counts)
    if not scores:
        raise ValueError("none of the labels can be scored with it")
    return {
        metric.name: Figure(
            name=metric.name,
            output=rows.measure.output,
            value=metric.compute(table),
            count=metric.count(table),
            unit=metric.unit,
            higher_is_better=metric.higher_is_better,
        )
        for metric, counts in scores.items()
        if metric.count(table := np.array(counts, dtype=float))
    }


def _recorded(graph: GraphRecord, file: str) -> Metrics:
    """The file's metrics on labels, from its manifest."""
    figures = (figure for verdict in graph.variants if verdict.file == file for figure in verdict.figures)
    return {figure.name: figure for figure in figures if figure.reference is not None}


def _not_comparable(kind: str, file: LiveFile, failure: _DoesNotRun, *advice: str) -> Change:
    text = f"The live {file.path} does not run on today's rows, so the two cannot be compared."
    return Change(kind, " ".join([text, *advice]), f"The cause: {failure}.")
