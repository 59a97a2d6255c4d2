"""Putting the staged files through the gate, each alone and in the chains that it belongs to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from onnxship.core.errors import tolerated
from onnxship.core.graph_files import files_of
from onnxship.core.machine import thread_count
from onnxship.core.manifest import Figure, Verdict
from onnxship.core.variants import VARIANTS
from onnxship.export.factory.pipeline import LiveCode
from onnxship.export.record import Candidate, Export, ExportedGraph
from onnxship.gate.budget import Budget
from onnxship.gate.cases import PROBES
from onnxship.gate.harness import Harness
from onnxship.gate.judge import Change, Finding, judge
from onnxship.quantize.recipes.half import range_figure
from onnxship.runtimes.fit import misfit
from onnxship.runtimes.onnx_runtime import Session
from onnxship.settings import Settings

MOST_RANGE_CASES = 100


class Examiner:
    """Takes the graphs in their order, and each one's fp32 file first."""

    def __init__(self, exported: Export, staged: Path, settings: Settings) -> None:
        self._exported, self._staged, self._settings = exported, staged, settings
        self._code = LiveCode(exported, settings)
        self._released: dict[str, list[str]] = defaultdict(list)
        self._findings: dict[frozenset[str], Finding] = {}
        self.changes: dict[str, list[Change]] = {}

    def verdict(self, candidate: Candidate, graph: ExportedGraph) -> Verdict:
        """A file that fails is deleted. One of fp32 that only does not fit the target stays, to be timed."""
        path = self._staged / candidate.file
        size = sum(file.stat().st_size for file in files_of(path)) or None
        unfit = misfit(path, self._settings) if size else None
        problem = candidate.problem or (None if candidate.variant == "fp32" else unfit)
        finding = Finding(reason=problem) if problem else self._examine(candidate, graph)
        if finding.reason and candidate.variant != "fp32":
            for file in files_of(path):
                file.unlink()
        reason = finding.reason or unfit
        if released := reason is None and candidate.variant in graph.own(self._settings).wanted:
            self._released[graph.name].append(candidate.file)
        return Verdict(
            graph=graph.name,
            variant=candidate.variant,
            file=candidate.file,
            passed=finding.reason is None,
            released=released,
            reason=reason,
            after=graph.after and self._partner(graph.after, candidate),
            figures=finding.figures,
            recipe=candidate.recipe,
            size_bytes=size,
        )

    def session(self, file: str) -> Session:
        settings = self._settings
        return Session(self._staged / file, thread_count(settings.threads), settings.provider)

    def _examine(self, candidate: Candidate, graph: ExportedGraph) -> Finding:
        with tolerated(f"Loading {candidate.file}") as outcome:
            onnx.checker.check_model(self._staged / candidate.file)
            session = self.session(candidate.file)
        if outcome.error:
            return Finding(reason=f"it is not a valid model: {outcome.cause.replace(f'{self._staged}/', '')}")
        alone = self._judge_once(session, graph, candidate)
        self.changes[candidate.file] = alone.changes
        if alone.reason:
            return alone
        figures = [*alone.figures]
        if candidate.variant == "fp16":
            cases = self._exported.cases(graph.name).paths(*PROBES, "held-out")[:MOST_RANGE_CASES]
            figures.append(
                range_figure(self._staged / candidate.file, cases, thread_count(self._settings.threads))
            )
        for end, finding in () if graph.decoding else self._chains(candidate, graph):
            if not finding.figures:
                return Finding(figures, f"end to end, with {end}, {finding.reason}")
            figures += [_noted(figure, f"end to end, to {end}") for figure in finding.figures]
        return Finding.of(figures)

    def _judge_once(self, session: Session, graph: ExportedGraph, candidate: Candidate) -> Finding:
        """An encoder and its decoder share their cases, so a pair of files is judged once for both."""
        names = graph.decoding.graphs if graph.decoding else [graph.name]
        files = frozenset(self._partner(name, candidate) for name in names)
        if files not in self._findings:
            self._findings[files] = self._judge(session, graph, candidate, title=candidate.file)
        return self._findings[files]

    def _chains(self, candidate: Candidate, graph: ExportedGraph) -> Iterator[tuple[str, Finding]]:
        """After the same variant of the earlier graphs and, unless it is fp32, before the later ones."""
        exported = self._exported
        later = [other for other in exported.graphs if graph.name in exported.before(other.name)]
        for end in [*([graph] if graph.after else []), *(later if candidate.variant != "fp32" else [])]:
            earlier = {
                name: self.session(self._partner(name, candidate)) for name in exported.before(end.name)
            }
            last = self._partner(end.name, candidate)
            feed = partial(self._code.fed, end.name, earlier)
            title = f"{candidate.file}, end to end"
            yield last, self._judge(self.session(last), end, candidate, title=title, feed=feed)

    def _partner(self, graph: str, candidate: Candidate) -> str:
        """The same variant or, if that is not released, what users would run with a lossy file."""
        own, fp32 = (VARIANTS[variant].file(graph) for variant in (candidate.variant, "fp32"))
        released = self._released[graph]
        if own in (candidate.file, *released):
            return own
        return released[0] if released and VARIANTS[candidate.variant].lossy else fp32

    def _judge(self, session: Session, graph: ExportedGraph, candidate: Candidate, **options: Any) -> Finding:
        harness = Harness.of(
            graph, self._exported, self._code, lambda name: self.session(self._partner(name, candidate))
        )
        lossy = VARIANTS[candidate.variant].lossy
        budget = Budget(harness.measure.limits, self._settings.budget, candidate.variant) if lossy else None
        return judge(harness.answering(session), harness.cases, harness.measure, budget, **options)


def _noted(figure: Figure, note: str) -> Figure:
    return figure.model_copy(update={"note": f"{note}; {figure.note}" if figure.note else note})
