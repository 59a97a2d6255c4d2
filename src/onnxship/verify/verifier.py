"""Putting the staged files through the gate, each alone and in the chains that it belongs to."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.core.graph_files import files_of
from onnxship.core.manifest import Figure, Miss, Runtime, RuntimeVerdict, Verdict
from onnxship.core.tensors import Model, Models
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.cases import PROBES
from onnxship.gate.judge import Change, Finding, judge
from onnxship.quantize.record import Candidate
from onnxship.runtimes.activations import largest_values
from onnxship.runtimes.fit import misfit
from onnxship.runtimes.onnx_runtime import LOCAL
from onnxship.runtimes.runner import Runner
from onnxship.verify.record import VerifySettings
from onnxship.verify.spot_check import choose_vectors, spot_check
from onnxship.verify.vectors import Vector

MOST_RANGE_CASES = 100
Stage = Callable[[Candidate], None]
"""Puts a candidate's second choice in the place of its first."""


class Verifier:
    """Takes the graphs in their order, and each one's fp32 file first."""

    def __init__(self, exported: Export, staged: Path, settings: VerifySettings, stage: Stage) -> None:
        self._exported, self._staged, self._settings, self._stage = exported, staged, settings, stage
        self._pipeline = exported.open_pipeline()
        self._released: dict[str, list[str]] = defaultdict(list)
        self._findings: dict[tuple[str, ...], Finding] = {}
        self._spot_vectors: dict[str, list[Vector]] = {}
        self.changes: dict[str, list[Change]] = {}

    def take_as_released(self, graph: str, files: list[str]) -> None:
        """For a release without fp32 files, whose other graphs cannot fall back on those."""
        self._released[graph] += files

    def verdict(self, candidate: Candidate, wanted: Collection[str]) -> Verdict:
        """The verdict on the search's first choice or, if that misses, on its second."""
        first = self._verdict(candidate, wanted)
        if first.reason is None or candidate.second_choice is None or candidate.recipe is None:
            return first
        self._findings.clear()
        self._stage(candidate)
        second = self._verdict(candidate.model_copy(update={"recipe": candidate.second_choice}), wanted)
        return second.model_copy(
            update={"first_choice": Miss(recipe=candidate.recipe.name, reason=first.reason)}
        )

    def _verdict(self, candidate: Candidate, wanted: Collection[str]) -> Verdict:
        """A file that fails is deleted. One of fp32 that only does not fit the target stays, to be timed."""
        path = self._staged / candidate.file
        size = sum(file.stat().st_size for file in files_of(path)) or None
        unfit = misfit(path, self._settings.target, self._settings.max_size) if size else None
        problem = candidate.problem or (None if candidate.variant == "fp32" else unfit)
        findings = {} if problem else self._in_every_runtime(candidate)
        finding, refusal = (Finding(reason=problem), None) if problem else self._overall(candidate, findings)
        if finding.reason and candidate.variant != "fp32":
            for file in files_of(path):
                file.unlink()
        reason = finding.reason or unfit or refusal
        if released := reason is None and candidate.variant in wanted:
            self._released[candidate.graph].append(candidate.file)
        self.changes[candidate.file] = finding.changes
        earlier = self._pipeline.fed_by.get(candidate.graph)
        return Verdict(
            graph=candidate.graph,
            variant=candidate.variant,
            file=candidate.file,
            passed=finding.reason is None,
            released=released,
            reason=reason,
            after=earlier and self._file_beside(candidate, earlier),
            figures=finding.figures,
            runtimes={
                it.runner: runtime_verdict(findings.get(it.runner), it) for it in self._settings.runtimes
            },
            recipe=candidate.recipe,
            size_bytes=size,
        )

    def _in_every_runtime(self, candidate: Candidate) -> dict[str, Finding | str]:
        """For each runtime, what it found or why it was not run. A lossy file's first refusal is final."""
        findings: dict[str, Finding | str] = {}
        for runtime in (it for it in self._settings.runtimes if not it.missing):
            runner = self._settings.runners[runtime.runner]
            with progress.relabelled(partial(_naming, runtime) if findings else lambda update: update):
                if VARIANTS[candidate.variant].half and not runtime.has_fp16:
                    found: Finding | str = "this machine's WebGPU adapter has no shader-f16"
                elif runtime.spot_check:
                    found = self._spot_check(candidate, runner, findings[LOCAL])
                else:
                    found = self._on_runner(candidate, runner)
            findings[runtime.runner] = found
            is_final = candidate.variant != "fp32" or runtime.runner == LOCAL
            if is_final and runtime.required and (isinstance(found, str) or found.reason):
                break
        return findings

    def _overall(
        self, candidate: Candidate, findings: dict[str, Finding | str]
    ) -> tuple[Finding, str | None]:
        """The finding that counts, and why a sound fp32 file is left out, as when it cannot be loaded."""
        for place, runtime in enumerate(it for it in self._settings.runtimes if it.runner in findings):
            found = findings[runtime.runner]
            found = Finding(reason=f"it cannot be run: {found}") if isinstance(found, str) else found
            if place == 0:
                first = found
            if runtime.required and found.reason:
                where = "" if runtime.runner == LOCAL and place == 0 else f"in {runtime.name}, "
                here = findings.get(LOCAL)
                if candidate.variant == "fp32" and isinstance(here, Finding) and not here.reason:
                    return here, where + found.reason
                return replace(found, reason=where + found.reason), None
        return first, None

    def _spot_check(self, candidate: Candidate, runner: Runner, here: Finding | str) -> Finding | str:
        graph, path = candidate.graph, self._staged / candidate.file
        progress.report(candidate.file)
        if graph not in self._spot_vectors:
            fp32, cases = Export.graph_in(self._exported.folder, graph), self._exported.cases(graph)
            self._spot_vectors[graph] = choose_vectors(
                graph, cases, fp32, with_batch=self._pipeline.single_call
            )
        if not self._spot_vectors[graph]:
            return (
                f"this machine has no GPU, and one input would take very long. --runner {runner.key} insists"
            )
        assert isinstance(here, Finding)
        return spot_check(runner, path, self._spot_vectors[graph], here.figures)

    def _on_runner(self, candidate: Candidate, runner: Runner) -> Finding:
        @cache
        def models(graph: str) -> Model:
            return runner.open(self._staged / self._file_beside(candidate, graph))

        with tolerated(f"Loading {candidate.file}") as outcome:
            onnx.checker.check_model(self._staged / candidate.file)
            models(candidate.graph)
        if outcome.error:
            return Finding(reason=f"it does not load: {outcome.cause.replace(f'{self._staged}/', '')}")
        alone = self._on_own_cases(candidate, runner, models)
        if alone.reason:
            return alone
        figures = [*alone.figures]
        if VARIANTS[candidate.variant].half and runner.key == self._settings.first_runner.key:
            cases = self._exported.cases(candidate.graph).paths(*PROBES, "held-out")[:MOST_RANGE_CASES]
            figures.append(range_figure(self._staged / candidate.file, cases, self._settings.machine.threads))
        for end in self._pipeline.chain_ends(candidate.graph):
            if candidate.variant == "fp32" and end != candidate.graph:
                continue  # The same files run as a chain when the verdict on its last graph is made.
            chain = self._pipeline.end_to_end(end, models)
            finding = self._judge(chain, end, candidate, f"{candidate.file}, end to end")
            last = self._file_beside(candidate, end)
            if not finding.figures:
                return Finding(figures, f"end to end, with {last}, {finding.reason}", alone.changes)
            figures += [figure.noted(f"end to end, to {last}") for figure in finding.figures]
        return replace(Finding.of(figures), changes=alone.changes)

    def _on_own_cases(self, candidate: Candidate, runner: Runner, models: Models) -> Finding:
        """Graphs that answer the same cases together, as an encoder and its decoder do, are judged once."""
        graph = candidate.graph
        key = runner.name, *(self._file_beside(candidate, name) for name in self._pipeline.graphs_for(graph))
        if key not in self._findings:
            model = self._pipeline.answering(graph, models(graph), models)
            self._findings[key] = self._judge(model, graph, candidate, candidate.file)
        return self._findings[key]

    def _file_beside(self, candidate: Candidate, graph: str) -> str:
        """The graph's file of the same variant or, if that is not released, what users would run instead."""
        own, fp32 = (VARIANTS[variant].file(graph) for variant in (candidate.variant, "fp32"))
        released = self._released[graph]
        if own in (candidate.file, *released):
            return own
        return released[0] if released and VARIANTS[candidate.variant].lossy else fp32

    def _judge(self, model: Model, graph: str, candidate: Candidate, title: str) -> Finding:
        measure, lossy = self._pipeline.measures[graph], VARIANTS[candidate.variant].lossy
        budget = Budget(measure.limits, self._settings.budget, candidate.variant) if lossy else None
        return judge(model, self._exported.cases(graph), measure, budget, title=title)


def _naming(runtime: Runtime, update: progress.Update) -> progress.Update:
    return replace(update, detail=f"{update.detail} in {runtime.name}")


def runtime_verdict(found: Finding | str | None, runtime: Runtime) -> RuntimeVerdict:
    if not isinstance(found, Finding):
        return RuntimeVerdict(
            outcome="not run", reason=found or (None if runtime.missing else "it was left out")
        )
    figures = [figure for figure in found.figures if not figure.passed] or found.figures[:1]
    return RuntimeVerdict(
        outcome="failed" if found.reason else "passed", reason=found.reason, figures=figures
    )


def range_figure(file: Path, cases: Sequence[Path], threads: int) -> Figure:
    """The largest fp16 activation on `cases`, as a share of what fp16 holds."""
    peaks = largest_values(file, ir.DataType.FLOAT16, cases, threads)
    share = max(peaks.values(), default=0) / float(np.finfo(np.float16).max)
    return Figure(
        name="fp16_range",
        output="activations",
        value=min(share, 1e9),
        count=len(cases),
        unit="batches",
        at_most=1,
    )
