"""Run each live file once on today's rows, to see whether the new release answers worse or otherwise."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from onnxship.core import progress
from onnxship.core.errors import BadInput, first_line, tolerated
from onnxship.core.machine import take_turn
from onnxship.core.manifest import Figure
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate import wording
from onnxship.gate.budget import Budget, drop_figure
from onnxship.gate.measures.classes import TopChoice
from onnxship.publish import likeness
from onnxship.publish.answers import Answers
from onnxship.publish.comparison import Change
from onnxship.publish.ingredients import CHECKPOINT
from onnxship.publish.live_model import LiveFile, LiveModel, Metrics
from onnxship.publish.live_rows import Rows, Run
from onnxship.settings import Settings


class _DoesNotRun(Exception):
    """A live file, or its tokenizer or processor, cannot take today's rows."""


class Trial:
    def __init__(self, live: LiveModel, exported: Export, settings: Settings) -> None:
        self._live, self._budget, self._rows = live, settings.budget, Rows(live, exported, settings)
        self._is_embedder = live.new.manifest.task.endswith(likeness.EMBEDDERS)

    def changes(self) -> Iterator[Change]:
        live = self._live
        for graph in live.new.manifest.graphs:
            # Graphs that answer together, as an encoder and its decoder do, are tried with the last of them.
            if live.pipeline.graphs_for(graph.name)[-1] == graph.name:
                files = [file for file in live.files if file.graph.name == graph.name]
                yield from self._graph_changes([file for file in files if not live.is_unchanged(file)])
        if self._shift_in_test_vectors:
            yield self._shift_in_test_vectors

    def _graph_changes(self, files: list[LiveFile]) -> Iterator[Change]:
        """With labels, every file is scored. The most exact one stands for the live model's answers."""
        feeding = ("files", "max_length") if self._is_embedder else ()
        is_other_model = self._live.new.differs_from(self._live.tree, *CHECKPOINT, *feeding)
        # A file that the manifest does not describe need not have been made of the live checkpoint.
        others = [file for file in files if is_other_model or file.record is None]
        others.sort(key=lambda file: (VARIANTS[file.variant].lossy, VARIANTS[file.variant].four_bit))
        for file in files:
            check = self._likeness(file) if file in others[:1] else None
            if check or file.has_labels:
                yield from self._file_changes(file, check)

    def _likeness(self, file: LiveFile) -> likeness.Likeness | None:
        if self._is_embedder:
            return None if self._shift_in_test_vectors else likeness.embedding_space
        if not file.has_labels and (file.record is None or file.recorded):
            return likeness.same_answers
        has_classes = isinstance(self._live.pipeline.measures[file.graph.name], TopChoice)
        if self._live.new.manifest.evidence.builtin or not has_classes:
            return None
        if file.has_labels:  # The classes of our own file have names, which are compared.
            return None if file.record else likeness.order_of_classes
        return likeness.variety_of_classes

    def _file_changes(self, file: LiveFile, check: likeness.Likeness | None) -> Iterator[Change]:
        unlike, measure = None, self._rows.pipeline.measures[file.graph.name]
        try:
            with self._running(file) as run:
                if check:
                    rows = zip(run, self._rows.answers_of_pytorch(file.graph.name), strict=True)
                    unlike = check(likeness.Sides(file, rows, measure, self._budget))
                before = run.metrics() if file.has_labels else {}
        except _DoesNotRun as failure:
            # The live manifest's figures stand in on the same rows. The same checkpoint needs none.
            before = file.recorded if self._live.has_same_rows else {}
            is_same = file.record and not self._live.new.differs_from(self._live.tree, *CHECKPOINT)
            if (file.has_labels and not (before or is_same)) or check is likeness.same_answers:
                yield _not_comparable("metric", file, failure)
            if check is likeness.embedding_space and not unlike:
                unlike = _not_comparable("embeddings", file, failure, likeness.EMBED_AGAIN)
        if file.has_labels:
            yield from self._falls(file, before)
        if unlike:
            yield unlike

    def _falls(self, file: LiveFile, before: Metrics) -> Iterator[Change]:
        """Where the live file cannot be fed as it was, the figures in its manifest must be reached too."""
        recorded = file.recorded if self._rows.may_misfeed_live else {}
        if not (before or recorded):
            return
        with take_turn(alone=False):
            after = self._rows.run_successor(file).metrics()
        for name, now in after.items():
            fall = self._fall(file, before.get(name), now, "on the same")
            if fall := fall or self._fall(file, recorded.get(name), now, "as it was recorded, and now on"):
                yield fall

    def _fall(self, file: LiveFile, was: Figure | None, now: Figure, rows_are: str) -> Change | None:
        if was is None or was.value is None or now.value is None:
            return None
        variant = next(verdict.variant for verdict in file.graph.variants if verdict.file == file.successor)
        if (drop := Budget({}, self._budget, variant).bind(drop_figure(now, was.value))).passed:
            return None
        new = "" if file.successor == file.path else f" in {file.successor}"
        return Change(
            "metric",
            f"{now.name} of {file.path} went from {wording.number(now, was.value)} to "
            f"{wording.number(now, now.value)}{new} {rows_are} {now.count} {now.unit}, "
            f"and metric_drop must be {wording.limit(drop)}.",
        )

    @contextmanager
    def _running(self, file: LiveFile) -> Iterator[Run]:
        """The Hub's faults come before the block, in which any error is one of the live files."""
        models, folder = self._live.fetch(file), self._live.folder
        progress.report(f"running the live {file.path} on today's rows")
        with take_turn(alone=False), tolerated(f"Running the live {file.path}") as outcome:
            try:
                yield self._rows.run_live(file.graph.name, models)
            except BadInput as refusal:  # Its advice is about a checkpoint.
                raise ValueError(first_line(refusal).partition(". ")[0]) from refusal
        if outcome.error:
            raise _DoesNotRun(outcome.cause.replace(f"{folder}/", "").replace(str(folder), "it"))

    @cached_property
    def _shift_in_test_vectors(self) -> Change | None:
        tree, new = self._live.tree, self._live.new
        if not (tree.manifest and self._is_embedder):
            return None
        return likeness.space_of_test_vectors(Answers.of(tree.read), Answers.of(new.read))


def _not_comparable(kind: str, file: LiveFile, failure: _DoesNotRun, *advice: str) -> Change:
    text = f"The live {file.path} does not run on today's rows, so the two cannot be compared."
    return Change(kind, " ".join([text, *advice]), f"The cause: {failure}.")
