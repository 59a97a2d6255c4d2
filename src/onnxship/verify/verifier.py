"""Putting the staged files through the gate: in each runtime, alone and in the chains that they belong to."""

from collections import ChainMap, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from onnxship.core.graph_files import files_of
from onnxship.core.manifest import Figure, Runtime, RuntimeVerdict, Verdict
from onnxship.core.tensors import Model
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.cases import PROBES, Cases
from onnxship.gate.distance import WrongAnswer
from onnxship.gate.judge import Change, Finding
from onnxship.gate.wording import why_unproven
from onnxship.quantize.record import Candidate
from onnxship.runtimes.activations import range_figure
from onnxship.runtimes.fit import misfit
from onnxship.runtimes.onnx_runtime import LOCAL
from onnxship.runtimes.runner import Generating, Runner
from onnxship.verify.file_set import FileSet, read_once
from onnxship.verify.raw_input import RawInputCheck
from onnxship.verify.record import VerifySettings
from onnxship.verify.spot_check import check_affordably
from onnxship.verify.vectors import VectorCheck

MOST_RANGE_CASES = 100
TOO_SLOW = "without a GPU, a long input would take too long. --runner webgpu runs it anyway"


@dataclass
class Findings:
    """What each runtime found of one file, by the runner's key, and what that comes to."""

    runtimes: list[Runtime]
    found: dict[str, Finding] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)
    """Why a runtime that is here did not run the file."""

    @property
    def overall(self) -> Finding:
        """That of the first required runtime in which the file failed or is unproven, or else the first."""
        ran = [runtime for runtime in self.runtimes if runtime.runner in self.found]
        for runtime in ran:
            if runtime.required and (finding := self.found[runtime.runner]).reason:
                where = "" if runtime is ran[0] and runtime.runner == LOCAL else f"in {runtime.name}, "
                return replace(finding, reason=f"{where}{finding.reason}")
        required = (self.found[runtime.runner] for runtime in ran if runtime.required)
        return next((it for it in required if it.outcome == "unproven"), self.found[ran[0].runner])

    @property
    def by_runtime(self) -> dict[str, RuntimeVerdict]:
        return {runtime.runner: self._verdict_in(runtime) for runtime in self.runtimes}

    def _verdict_in(self, runtime: Runtime) -> RuntimeVerdict:
        if (finding := self.found.get(runtime.runner)) is None:
            reason = None if runtime.missing else self.not_run.get(runtime.runner, "it was left out already")
            return RuntimeVerdict(outcome="not run", reason=reason)
        figures = [figure for figure in finding.figures if not figure.passed] or finding.figures[:1]
        # A spot check only compares with the gate's own runtime, and so proves no more than that did.
        is_unproven = finding.outcome == "passed" and self.overall.outcome == "unproven"
        outcome = "unproven" if is_unproven else finding.outcome
        return RuntimeVerdict(outcome=outcome, reason=finding.reason, figures=figures)


def insist_on_named_limits(verdicts: list[Verdict], exported: Export, chosen: Mapping[str, float]) -> None:
    """Fail a lossy variant's files if no graph measured a limit that the user named. It would be ignored."""
    limits = dict(ChainMap(*(measure.limits for measure in exported.pipeline.measures.values())))
    for variant in {it.variant for it in verdicts if VARIANTS[it.variant].lossy}:
        alike = [it for it in verdicts if it.variant == variant]
        if not all(it.figures for it in alike):
            continue  # A file without figures might have measured it.
        lacking = Budget(limits, chosen, variant).unmeasured(figure for it in alike for figure in it.figures)
        for verdict in (it for it in alike if lacking and it.outcome != "failed"):
            verdict.figures = [*verdict.figures, *lacking]
            if reason := Finding.of(verdict.figures).reason:
                verdict.outcome, verdict.reason, verdict.released = "failed", reason, False
                for there in (it for it in verdict.runtimes.values() if it.outcome != "not run"):
                    there.outcome, there.reason, there.figures = "failed", reason, lacking


class Verifier:
    """Takes the graphs in their order, and each one's fp32 file first."""

    def __init__(self, exported: Export, staged: Path, settings: VerifySettings) -> None:
        self._exported, self._staged, self._settings = exported, staged, settings
        self._pipeline = cache(exported.open_pipeline)
        self.released: dict[str, list[str]] = defaultdict(list)
        """Each graph's files that later graphs can run behind."""
        self.changes: dict[str, list[Change]] = {}
        self.vectors, self.raw_input = VectorCheck(exported), RawInputCheck(exported, staged)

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
        if not finding.reason:
            finding = self.raw_input.added_to(finding, self.files(candidate))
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
            after=earlier and self._file_beside(candidate, earlier),
            figures=finding.figures,
            runtimes=findings.by_runtime,
            recipe=candidate.recipe,
            size_bytes=size,
        )

    def files(self, judged: Candidate | Verdict, runner: Runner | None = None) -> FileSet:
        """The file with those that it runs beside, by default in the first runner."""
        exported, settings = self._exported, self._settings
        files = {name: self._staged / self._file_beside(judged, name) for name in exported.pipeline.measures}
        runner = runner or settings.first_runner
        return FileSet(judged.graph, judged.variant, files, runner, exported, self._pipeline, settings)

    def _in_every_runtime(self, candidate: Candidate) -> Findings:
        """A lossy file's first refusal is final. An fp32 file goes on, unless its export is wrong."""
        findings = Findings(self._settings.runtimes)
        for runtime in (it for it in self._settings.runtimes if not it.missing):
            key, files = runtime.runner, self.files(candidate, self._settings.runners[runtime.runner])
            files.beside_ours = runtime.spot_check
            if VARIANTS[candidate.variant].half and not (runtime.has_fp16 or runtime.required):
                findings.not_run[key] = "this machine's WebGPU adapter has no shader-f16"
            elif reason := files.why_not_loading():
                findings.found[key] = Finding(reason=reason)
            elif not runtime.spot_check:
                findings.found[key] = self._whole_gate(candidate, files)
            elif found := check_affordably(files, findings.found[LOCAL].figures, must=runtime.required):
                findings.found[key] = found
            else:
                findings.not_run[key] = TOO_SLOW
            if (candidate.variant != "fp32" or key == LOCAL) and findings.overall.reason:
                break
        return findings

    def _whole_gate(self, candidate: Candidate, files: FileSet) -> Finding:
        graph, cases = candidate.graph, self._exported.cases(candidate.graph)
        if (alone := files.judge(candidate.file)).reason:
            return alone
        figures = [*alone.figures]
        if not files.runner.rounds_floats:  # The test vectors are for the same runtime in full precision.
            try:
                figures += self.vectors.run(files)
            except WrongAnswer as wrong:
                return Finding(reason=str(wrong))
        figures += files.kept(lambda: self._own_loop(files.open(graph), cases), "own loop")
        if VARIANTS[candidate.variant].half and files.runner.key == self._settings.first_runner.key:
            some = cases.paths(*PROBES, "held-out")[:MOST_RANGE_CASES]
            measure = partial(range_figure, files.files[graph], some, self._settings.machine.threads)
            figures.append(files.kept(measure, "fp16 range"))
        for end in self._exported.pipeline.chain_ends(graph):
            if candidate.variant == "fp32" and end != graph:
                continue  # The same files run as a chain when the verdict on its last graph is made.
            finding = files.judge(f"{candidate.file}, end to end", end)
            last = self._file_beside(candidate, end)
            if not finding.figures:
                return Finding(figures, f"end to end, with {last}, {finding.reason}", alone.changes)
            figures += [figure.model_copy(update={"chain_end": last}) for figure in finding.figures]
        return replace(Finding.of(figures), changes=alone.changes)

    def _own_loop(self, model: Model, cases: Cases) -> list[Figure]:
        return self._pipeline().check_loop(model, cases) if isinstance(model, Generating) else []

    def _file_beside(self, judged: Candidate | Verdict, other: str) -> str:
        """The `other` graph's file of the same variant or, if that is not released, what users would run."""
        own, released = VARIANTS[judged.variant].file(other), self.released[other]
        if other == judged.graph or own in released:
            return own
        return released[0] if released and VARIANTS[judged.variant].lossy else VARIANTS["fp32"].file(other)
