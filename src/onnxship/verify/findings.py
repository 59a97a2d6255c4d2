"""What each runtime found of one file, and what that comes to."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from onnxship.core.manifest import Runtime, RuntimeVerdict, Verdict
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.cases import MODES, Cases
from onnxship.gate.judge import Finding, Measured, hold_to
from onnxship.gate.measures.base import Measure
from onnxship.runtimes.onnx_runtime import LOCAL
from onnxship.runtimes.runner import Runner


@dataclass
class Findings:
    """Both mappings go by the runner's key."""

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


def judge_variant(
    measuring: Callable[..., Measured],
    cases: Cases,
    measure: Measure,
    variant: str,
    budget: Mapping[str, float],
    runner: Runner,
) -> Finding:
    """Hold a lossy variant to its budget, and any other to the tolerance of floats.

    A runtime that rounds floats makes an exact file lossy. It needs no proof there, since it has been shown
    to be exact in another.
    """
    lossy = VARIANTS[variant].lossy
    limits = Budget(measure.limits, budget, variant) if lossy or runner.rounds_floats else None
    # A runtime in another process would be sent every beam's copy of the encoder's cache for each token.
    modes = [group for group in MODES if group != "beams" or runner.key == LOCAL]
    finding = hold_to(limits, partial(measuring, modes=modes), cases, measure)
    for figure in () if lossy else finding.figures:
        figure.proof = None
    return finding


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
