"""Putting the staged files through the gate, each alone and in the chains that it belongs to."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxship.core import progress
from onnxship.core.graph_files import files_of
from onnxship.core.manifest import Figure, OldestRuntime, Verdict
from onnxship.core.tensors import Model
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.cases import PROBES, Cases
from onnxship.gate.distance import WrongAnswer
from onnxship.gate.judge import Change, Finding
from onnxship.gate.wording import why_unproven
from onnxship.quantize.record import Candidate
from onnxship.runtimes.activations import largest_values
from onnxship.runtimes.fit import misfit
from onnxship.runtimes.onnx_runtime import LOCAL, OnnxRuntime
from onnxship.runtimes.runner import Generating, Runner
from onnxship.verify.file_set import FileSet, read_once
from onnxship.verify.findings import Findings
from onnxship.verify.oldest import OldReleases
from onnxship.verify.record import VerifySettings
from onnxship.verify.spot_check import affordable, check_spots, every_shape
from onnxship.verify.vector_check import VectorCheck

MOST_RANGE_CASES = 100
TOO_SLOW = "without a GPU, a long input would take too long. --runner webgpu runs it anyway"


class Verifier:
    """Takes the graphs in their order, and each one's fp32 file first."""

    def __init__(self, exported: Export, staged: Path, settings: VerifySettings) -> None:
        self._exported, self._staged, self._settings = exported, staged, settings
        self._pipeline = cache(exported.open_pipeline)
        self._old_releases = OldReleases(settings.machine.threads)
        self.released: dict[str, list[str]] = defaultdict(list)
        """Each graph's files that later graphs can run behind."""
        self.changes: dict[str, list[Change]] = {}
        self.vectors = VectorCheck(exported)

    def with_oldest_runtime(self, verdict: Verdict) -> Verdict:
        """A released file states the target's oldest runtime or, if there is none, the one that it needs."""
        if not verdict.released:
            return verdict
        if release := self._settings.target.oldest_runtime:
            outcome = verdict.runtimes[f"onnxruntime-{release}"].outcome
            oldest = OldestRuntime(release=release, outcome=outcome)
        else:
            trial = partial(self._in_old_release, verdict)
            oldest = self._old_releases.first_right(self._staged / verdict.file, trial)
        if oldest.outcome == "passed":
            oldest.outcome = verdict.outcome
        changes: dict[str, object] = {"oldest_runtime": oldest}
        if oldest.outcome == "failed":
            changes |= {"released": False, "reason": f"in ONNX Runtime {oldest.release}, {oldest.reason}"}
            changes |= {"outcome": "failed"} if verdict.variant != "fp32" else {}
        return verdict.model_copy(update=changes)

    def _in_old_release(self, verdict: Verdict, runner: Runner) -> Finding | None:
        """None if it does not load. A lossy file can miss a spot check by chance, so the gate decides."""
        files = self._beside_ours(verdict.graph, verdict.variant, runner)
        files.before_opening = self._old_releases.require
        if files.why_not_loading(verdict.graph):
            return None
        with _naming(runner):
            spots = every_shape(self._exported.cases(verdict.graph))
            found = check_spots(files, verdict.graph, spots, verdict.variant, verdict.figures)
            if found.reason and VARIANTS[verdict.variant].lossy:
                return files.judge(verdict.graph, verdict.variant, verdict.file)
        return found

    def verdict(self, candidate: Candidate) -> Verdict:
        path = self._staged / candidate.file
        size = sum(file.stat().st_size for file in files_of(path)) or None
        unfit = read_once(misfit, path, self._settings.target, self._settings.max_size) if size else None
        problem = candidate.problem or (None if candidate.variant == "fp32" else unfit)
        findings = Findings(self._settings.runtimes) if problem else self._in_every_runtime(candidate)
        finding, here = Finding(reason=problem) if problem else findings.overall, findings.found.get(LOCAL)
        if candidate.variant == "fp32" and finding.reason and here and not here.reason:
            # The export is right, and the target cannot take it, as when a browser runs out of memory.
            finding, unfit = here, unfit or finding.reason
        reason = finding.reason or unfit
        named = self._settings.named(self._exported, candidate.graph)
        is_asked_for = candidate.variant in named or candidate.file in self._settings.kept
        if finding.outcome == "unproven" and not is_asked_for:
            reason = f"it is unproven, since {why_unproven(finding.figures)}"
        if released := reason is None and (is_asked_for or not named):
            self.released[candidate.graph].append(candidate.file)
        self.changes[candidate.file] = finding.changes
        earlier = self._exported.pipeline.fed_by.get(candidate.graph)
        return Verdict(
            graph=candidate.graph,
            variant=candidate.variant,
            file=candidate.file,
            outcome=finding.outcome,
            released=released,
            reason=reason,
            after=earlier and self._file_beside(candidate.graph, candidate.variant, earlier),
            figures=finding.figures,
            runtimes=findings.by_runtime,
            recipe=candidate.recipe,
            size_bytes=size,
        )

    def _in_every_runtime(self, candidate: Candidate) -> Findings:
        """A lossy file's first refusal is final. An fp32 file goes on, unless its export is wrong."""
        findings, graph, variant = Findings(self._settings.runtimes), candidate.graph, candidate.variant
        for runtime in (it for it in self._settings.runtimes if not it.missing):
            key, runner = runtime.runner, self._settings.runners[runtime.runner]
            files = (self._beside_ours if runtime.spot_check else self._files)(graph, variant, runner)
            with _naming(runner):
                if VARIANTS[variant].half and not (runtime.has_fp16 or runtime.required):
                    findings.not_run[key] = "this machine's WebGPU adapter has no shader-f16"
                elif reason := files.why_not_loading(graph):
                    findings.found[key] = Finding(reason=reason)
                elif not runtime.spot_check:
                    findings.found[key] = self._whole_gate(candidate, files)
                else:
                    spots = affordable(self._exported, graph)
                    found = check_spots(files, graph, spots, variant, findings.found[LOCAL].figures)
                    # Short inputs can show a fault, but not that there is none.
                    if spots.paths and (spots.has_long or found.reason):
                        findings.found[key] = found
                    else:
                        findings.not_run[key] = TOO_SLOW
            if (variant != "fp32" or key == LOCAL) and findings.overall.reason:
                break
        return findings

    def _whole_gate(self, candidate: Candidate, files: FileSet) -> Finding:
        graph, variant, cases = candidate.graph, candidate.variant, self._exported.cases(candidate.graph)
        if (alone := files.judge(graph, variant, candidate.file)).reason:
            return alone
        figures = [*alone.figures]
        if not files.runner.rounds_floats:  # The test vectors are for the same runtime in full precision.
            try:
                figures += self.vectors.run(candidate, files, Budget({}, self._settings.budget, variant))
            except WrongAnswer as wrong:
                return Finding(reason=str(wrong))
        figures += files.kept("own loop", [graph], lambda: self._own_loop(files.open(graph), cases))
        if VARIANTS[variant].half and files.runner.key == self._settings.first_runner.key:
            some, threads = (
                cases.paths(*PROBES, "held-out")[:MOST_RANGE_CASES],
                self._settings.machine.threads,
            )
            figures.append(
                files.kept("fp16 range", [graph], partial(range_figure, files.files[graph], some, threads))
            )
        for end in self._exported.pipeline.chain_ends(graph):
            if variant == "fp32" and end != graph:
                continue  # The same files run as a chain when the verdict on its last graph is made.
            finding = files.judge(end, variant, f"{candidate.file}, end to end", end_to_end=True)
            last = self._file_beside(graph, variant, end)
            if not finding.figures:
                return Finding(figures, f"end to end, with {last}, {finding.reason}", alone.changes)
            figures += [figure.model_copy(update={"chain_end": last}) for figure in finding.figures]
        return replace(Finding.of(figures), changes=alone.changes)

    def _own_loop(self, model: Model, cases: Cases) -> list[Figure]:
        return self._pipeline().check_loop(model, cases) if isinstance(model, Generating) else []

    def _files(self, graph: str, variant: str, runner: Runner) -> FileSet:
        names = self._exported.pipeline.measures
        files = {name: self._staged / self._file_beside(graph, variant, name) for name in names}
        return FileSet(files, runner, self._exported, self._pipeline, self._settings)

    def _beside_ours(self, graph: str, variant: str, runner: Runner) -> FileSet:
        """The graph's file in any runtime, and the files beside it in this machine's."""
        ours = self._files(graph, variant, OnnxRuntime(self._settings.machine.threads))
        return replace(self._files(graph, variant, runner), beside=ours)

    def _file_beside(self, graph: str, variant: str, other: str) -> str:
        """The `other` graph's file of this variant or, if that is not released, what users would run."""
        own, released = VARIANTS[variant].file(other), self.released[other]
        if other == graph or own in released:
            return own
        return released[0] if released and VARIANTS[variant].lossy else VARIANTS["fp32"].file(other)


def _naming(runner: Runner) -> AbstractContextManager[None]:
    """Progress names every runtime but the usual one."""
    where = "" if runner.key == LOCAL else f" in {runner.name}"
    return progress.relabelled(lambda update: replace(update, detail=update.detail + where))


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
