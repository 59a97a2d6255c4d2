"""The gate for a set of files that were each judged beside other ones."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from onnxship.core.manifest import Verdict
from onnxship.core.tensors import Model
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.judge import Finding
from onnxship.runtimes.runner import Runner
from onnxship.verify.findings import judge_variant


def judge_together(
    chain: list[Verdict], exported: Export, folder: Path, runners: list[Runner], budget: Mapping[str, float]
) -> Finding:
    """Run the files of `chain`, each feeding the next. With a 4-bit file among them, its budget applies."""
    files, pipeline = {it.graph: folder / it.file for it in chain}, exported.open_pipeline()
    last, title = chain[-1].graph, " with ".join(file.name for file in files.values())
    variants = [it.variant for it in reversed(chain)]
    lossiest = max(variants, key=lambda name: (VARIANTS[name].lossy, VARIANTS[name].four_bit))

    def on(runner: Runner) -> Finding:
        @cache
        def models(graph: str) -> Model:
            return runner.open(files[graph])

        model, measure = pipeline.end_to_end(last, models), pipeline.measures[last]
        return judge_variant(model, exported.cases(last), measure, lossiest, budget, runner, title)

    findings = [on(runner) for runner in runners]
    return min(findings, key=lambda finding: ("failed", "unproven", "passed").index(finding.outcome))
