"""Putting the staged files through the gate, each alone and in the chains that it belongs to."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxship.core import progress
from onnxship.core.graph_files import files_of
from onnxship.core.manifest import Figure, Miss, OldestRuntime, Verdict
from onnxship.core.tensors import Model
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.cases import PROBES, Cases
from onnxship.gate.distance import WrongAnswer
from onnxship.gate.judge import Change, Finding
from onnxship.gate.verdict import could_prove
from onnxship.gate.wording import why_unproven
from onnxship.quantize.record import Candidate
from onnxship.runtimes.activations import largest_values
from onnxship.runtimes.fit import misfit
from onnxship.runtimes.onnx_runtime import LOCAL, OnnxRuntime
from onnxship.runtimes.runner import Generating, Runner
from onnxship.verify.file_set import FileSet
from onnxship.verify.findings import Findings
from onnxship.verify.oldest import OldReleases
from onnxship.verify.record import VerifySettings
from onnxship.verify.spot_check import Spots, affordable, every_shape, spot_check
from onnxship.verify.vector_check import VectorCheck

MOST_RANGE_CASES = 100
TOO_SLOW = "without a GPU, a long input would take too long. --runner webgpu runs it anyway"
Stage = Callable[[Candidate], None]
"""Puts a candidate's second choice in the place of its first."""


class Verifier:
    """Takes the graphs in their order, and each one's fp32 file first."""

    def __init__(self, exported: Export, staged: Path, settings: VerifySettings, stage: Stage) -> None:
        self._exported, self._staged, self._settings, self._stage = exported, staged, settings, stage
        self._pipeline = exported.open_pipeline()
        self._released: dict[str, list[str]] = defaultdict(list)
        self._affordable = cache(partial(affordable, exported))
        self._old_releases = OldReleases(settings.machine.threads)
        self.changes: dict[str, list[Change]] = {}
        self.vectors = VectorCheck(exported)

    def take_as_released(self, graph: str, files: list[str]) -> None:
        """For a release without fp32 files, whose other graphs cannot fall back on those."""
        self._released[graph] += files

    def verdict(self, candidate: Candidate, wanted: Collection[str]) -> Verdict:
        """The verdict on the search's first choice or, if that misses, on its second."""
        first = self._verdict(candidate, wanted)
        if first.reason is None or candidate.second_choice is None or candidate.recipe is None:
            return first
        if first.outcome == "unproven" and not could_prove(first.figures):
            return first
        self._stage(candidate)
        second = self._verdict(candidate.model_copy(update={"recipe": candidate.second_choice}), wanted)
        return second.model_copy(
            update={"first_choice": Miss(recipe=candidate.recipe.name, reason=first.reason)}
        )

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
        candidate = Candidate(graph=verdict.graph, variant=verdict.variant)
        files = self._beside_ours(candidate, runner)
        if files.why_not_loading(verdict.graph):
            return None
        with progress.relabelled(partial(_naming, runner.name)):
            spots = every_shape(self._exported.cases(verdict.graph))
            found = self._spot_check(candidate, files, spots, verdict.figures)
            if found.reason and VARIANTS[verdict.variant].lossy:
                return files.judge(verdict.graph, verdict.variant, verdict.file)
        return found

    def _verdict(self, candidate: Candidate, wanted: Collection[str]) -> Verdict:
        """A file that fails is deleted, unless it is the fp32 one, which the others are timed against."""
        path = self._staged / candidate.file
        size = sum(file.stat().st_size for file in files_of(path)) or None
        unfit = misfit(path, self._settings.target, self._settings.max_size) if size else None
        problem = candidate.problem or (None if candidate.variant == "fp32" else unfit)
        findings = Findings(self._settings.runtimes) if problem else self._in_every_runtime(candidate)
        finding, here = Finding(reason=problem) if problem else findings.overall, findings.found.get(LOCAL)
        if candidate.variant == "fp32" and finding.reason and here and not here.reason:
            # The export is right, and the target cannot take it, as when a browser runs out of memory.
            finding, unfit = here, unfit or finding.reason
        reason = finding.reason or unfit
        is_asked_for = (
            candidate.variant in self._named(candidate.graph) or candidate.file in self._settings.kept
        )
        if finding.outcome == "unproven" and not is_asked_for:
            reason = f"it is unproven, since {why_unproven(finding.figures)}"
        if reason and candidate.variant != "fp32":
            for file in files_of(path):
                file.unlink()
        if released := reason is None and candidate.variant in wanted:
            self._released[candidate.graph].append(candidate.file)
        self.changes[candidate.file] = finding.changes
        earlier = self._pipeline.fed_by.get(candidate.graph)
        return Verdict(
            graph=candidate.graph,
            variant=candidate.variant,
            file=candidate.file,
            outcome=finding.outcome,
            released=released,
            reason=reason,
            after=earlier and self._file_beside(candidate, earlier),
            figures=finding.figures,
            runtimes=findings.by_runtime,
            recipe=candidate.recipe,
            size_bytes=size,
        )

    def _named(self, graph: str) -> tuple[str, ...]:
        """The variants that the user asked for by name."""
        own = next(it.variants for it in self._exported.graphs if it.name == graph)
        return own or self._settings.variants or ()

    def _in_every_runtime(self, candidate: Candidate) -> Findings:
        """A lossy file's first refusal is final. An fp32 file goes on, unless its export is wrong."""
        findings = Findings(self._settings.runtimes)
        for runtime in (it for it in self._settings.runtimes if not it.missing):
            key, runner = runtime.runner, self._settings.runners[runtime.runner]
            with progress.relabelled(partial(_naming, runtime.name)) if key != LOCAL else nullcontext():
                if VARIANTS[candidate.variant].half and not (runtime.has_fp16 or runtime.required):
                    findings.not_run[key] = "this machine's WebGPU adapter has no shader-f16"
                elif not runtime.spot_check:
                    findings.found[key] = self._whole_gate(candidate, runner)
                else:
                    spots, files = self._affordable(candidate.graph), self._beside_ours(candidate, runner)
                    found = self._spot_check(candidate, files, spots, findings.found[LOCAL].figures)
                    # Short inputs can show a fault, but not that there is none.
                    if spots.paths and (spots.has_long or found.reason):
                        findings.found[key] = found
                    else:
                        findings.not_run[key] = TOO_SLOW
            if (candidate.variant != "fp32" or key == LOCAL) and findings.overall.reason:
                break
        return findings

    def _spot_check(self, candidate: Candidate, files: FileSet, spots: Spots, gate: list[Figure]) -> Finding:
        if reason := files.why_not_loading(candidate.graph):
            return Finding(reason=reason)
        try:
            found = files.distance(candidate.graph, spots)
        except WrongAnswer as wrong:
            return Finding(reason=str(wrong))
        ours = files.beside if VARIANTS[candidate.variant].lossy else None
        return spot_check(found, ours.distance(candidate.graph, spots) if ours else None, gate)

    def _whole_gate(self, candidate: Candidate, runner: Runner) -> Finding:
        graph, variant, files = candidate.graph, candidate.variant, self._files(candidate, runner)
        if reason := files.why_not_loading(graph):
            return Finding(reason=reason)
        if (alone := files.judge(graph, variant, candidate.file)).reason:
            return alone
        figures = [*alone.figures]
        if not runner.rounds_floats:  # The test vectors are for the same runtime in full precision.
            try:
                figures += self.vectors.run(candidate, files, Budget({}, self._settings.budget, variant))
            except WrongAnswer as wrong:
                return Finding(reason=str(wrong))
        cases = self._exported.cases(graph)
        figures += files.kept("own loop", graph, partial(self._own_loop, cases))
        if VARIANTS[variant].half and runner.key == self._settings.first_runner.key:
            path, threads = self._staged / candidate.file, self._settings.machine.threads
            some = cases.paths(*PROBES, "held-out")[:MOST_RANGE_CASES]
            figures.append(files.kept("fp16 range", graph, lambda _: range_figure(path, some, threads)))
        for end in self._pipeline.chain_ends(graph):
            if variant == "fp32" and end != graph:
                continue  # The same files run as a chain when the verdict on its last graph is made.
            finding = files.judge(end, variant, f"{candidate.file}, end to end", end_to_end=True)
            last = self._file_beside(candidate, end)
            if not finding.figures:
                return Finding(figures, f"end to end, with {last}, {finding.reason}", alone.changes)
            figures += [figure.model_copy(update={"chain_end": last}) for figure in finding.figures]
        return replace(Finding.of(figures), changes=alone.changes)

    def _own_loop(self, cases: Cases, model: Model) -> list[Figure]:
        return self._pipeline.check_loop(model, cases) if isinstance(model, Generating) else []

    def _files(self, candidate: Candidate, runner: Runner) -> FileSet:
        files = {name: self._staged / self._file_beside(candidate, name) for name in self._pipeline.measures}
        return FileSet(files, runner, self._exported, self._pipeline, self._settings)

    def _beside_ours(self, candidate: Candidate, runner: Runner) -> FileSet:
        """The candidate's file in any runtime, and the files beside it in this machine's."""
        files = self._files(candidate, runner)
        files.beside = self._files(candidate, OnnxRuntime(self._settings.machine.threads))
        return files

    def _file_beside(self, candidate: Candidate, graph: str) -> str:
        """The graph's file of the same variant or, if that is not released, what users would run instead."""
        own, fp32 = (VARIANTS[variant].file(graph) for variant in (candidate.variant, "fp32"))
        released = self._released[graph]
        if own in (candidate.file, *released):
            return own
        return released[0] if released and VARIANTS[candidate.variant].lossy else fp32


def _naming(runtime: str, update: progress.Update) -> progress.Update:
    return replace(update, detail=f"{update.detail} in {runtime}")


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
