"""The gate for a set of files that were each judged beside other ones."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from onnxship.core.manifest import Verdict
from onnxship.core.tensors import Model
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.judge import Finding, judge
from onnxship.runtimes.runner import Runner


def judge_together(
    chain: list[Verdict], exported: Export, folder: Path, runners: list[Runner], budget: Mapping[str, float]
) -> Finding:
    """Run the files of `chain`, each feeding the next. With a 4-bit file among them, its budget applies."""
    files, variants = {it.graph: folder / it.file for it in chain}, [it.variant for it in chain]
    pipeline, last = exported.open_pipeline(), chain[-1].graph
    measure, lossy = pipeline.measures[last], [name for name in variants if VARIANTS[name].lossy]
    lossy.sort(key=lambda name: VARIANTS[name].four_bit)
    limits = Budget(measure.limits, budget, lossy[-1]) if lossy else None

    def on(runner: Runner) -> Finding:
        @cache
        def models(graph: str) -> Model:
            return runner.open(files[graph])

        title = " with ".join(file.name for file in files.values())
        return judge(pipeline.end_to_end(last, models), exported.cases(last), measure, limits, title=title)

    findings = [on(runner) for runner in runners]
    return next((finding for finding in findings if finding.reason), findings[0])
