"""A limit that the user names must bind a figure. One that binds none would be ignored in silence."""

from collections import ChainMap
from collections.abc import Mapping

from onnxship.core.manifest import Verdict
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.judge import Finding


def with_named_limits(
    verdicts: list[Verdict], exported: Export, chosen: Mapping[str, float]
) -> list[Verdict]:
    """Fails the files of each lossy variant for which such a limit was not measured in any graph."""
    limits = dict(ChainMap(*(measure.limits for measure in exported.pipeline.measures.values())))

    def checked(verdict: Verdict) -> Verdict:
        alike = [it for it in verdicts if it.variant == verdict.variant]
        # A file without figures might have measured it.
        if (
            not VARIANTS[verdict.variant].lossy
            or verdict.outcome == "failed"
            or not all(it.figures for it in alike)
        ):
            return verdict
        budget = Budget(limits, chosen, verdict.variant)
        if not (lacking := budget.unmeasured(figure for it in alike for figure in it.figures)):
            return verdict
        if not (found := Finding.of([*verdict.figures, *lacking])).reason:
            return verdict.model_copy(update={"figures": found.figures})
        failed = {"outcome": found.outcome, "reason": found.reason}
        runtimes = {
            runner: there
            if there.outcome == "not run"
            else there.model_copy(update=failed | {"figures": lacking})
            for runner, there in verdict.runtimes.items()
        }
        return verdict.model_copy(
            update=failed | {"released": False, "figures": found.figures, "runtimes": runtimes}
        )

    return list(map(checked, verdicts))
