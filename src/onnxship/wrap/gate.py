"""The gate for a raw-input file: the held-out rows as raw data, under the wrapped file's budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from onnxship.core.graph_files import files_of
from onnxship.core.hashing import hash_value
from onnxship.core.manifest import Verdict
from onnxship.core.store import scratch_folder
from onnxship.core.tensors import Model, Tensors
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.budget import Budget
from onnxship.gate.cases import read_case
from onnxship.gate.distance import RMS_TOLERANCE, WrongAnswer
from onnxship.gate.judge import Finding
from onnxship.pipelines.base.reader import Sample
from onnxship.runtimes.fit import misfit
from onnxship.runtimes.old_runtime import OldRuntime
from onnxship.runtimes.onnx_runtime import LOCAL, OnnxRuntime
from onnxship.runtimes.runner import Runner
from onnxship.verify.file_set import FileSet
from onnxship.verify.oldest import try_oldest_runtimes
from onnxship.verify.record import VerifySettings
from onnxship.verify.verifier import Findings
from onnxship.wrap.answers import answer_vectors, figures_of
from onnxship.wrap.endings import Ending
from onnxship.wrap.front import Front

ROW = "raw/row"
"""In a case, the number of the row that it was made of. Decoded pictures would fill the disk."""


@dataclass(kw_only=True)
class RawFile(FileSet):
    """It answers a case from the case's raw row, and never sees its tensors."""

    front: Front
    samples: Sequence[Sample[Any]]
    outputs: Sequence[str]

    def open_itself(self) -> Model:
        assert isinstance(self.runner, OnnxRuntime | OldRuntime)
        if (key := (self.graph, self.runner.key)) not in self.opened:
            self.before_opening(self.runner)
            self.opened[key] = replace(self.runner, operators=self.front.operators).open(
                self.files[self.graph]
            )
        return self.opened[key]

    def open(self, graph: str) -> Model:
        model = self.open_itself()

        def answer(inputs: Tensors) -> Tensors:
            parts = [model({self.front.input: it}) for it in self.front.calls(self.samples[int(inputs[ROW])])]
            return {name: np.concatenate([part[name] for part in parts]) for name in self.outputs}

        return answer


def judge_wrapped(
    path: Path,
    wrapped: Verdict,
    front: Front,
    ending: Ending,
    outputs: Sequence[str],
    exported: Export,
    settings: VerifySettings,
) -> Verdict:
    """`outputs` are those of the model that the file has kept."""
    graph, file = wrapped.graph, f"onnx/{path.name}"
    with scratch_folder() as scratch:
        samples = _write_cases(exported, front, outputs, scratch)
        from_rows = exported.model_copy(
            update={"folder": scratch, "digest": hash_value([exported.digest, ROW])}
        )
        given = graph, wrapped.variant, {graph: path}, settings.first_runner, from_rows
        raw = RawFile(
            *given, cache(exported.open_pipeline), settings, front=front, samples=samples, outputs=outputs
        )
        findings = Findings(settings.runtimes)
        for key, runner in settings.runners.items():
            if can_run(runner):
                findings.found[key] = _whole_gate(replace(raw, runner=runner), file, ending, exported)
            else:
                findings.not_run[key] = "a raw-input file is only for ONNX Runtime"
        finding = findings.overall
        reason = finding.reason or misfit(path, settings.target, settings.max_size)
        verdict = Verdict(
            graph=graph,
            variant=wrapped.variant,
            file=file,
            outcome=finding.outcome,
            released=reason is None,
            reason=reason,
            figures=finding.figures,
            runtimes=findings.by_runtime,
            size_bytes=sum(it.stat().st_size for it in files_of(path)),
        )
        try_oldest_runtimes([verdict], lambda _: raw)
    return verdict


def can_run(runner: Runner) -> bool:
    return isinstance(runner, OnnxRuntime | OldRuntime)


def _write_cases(exported: Export, front: Front, outputs: Sequence[str], folder: Path) -> list[Sample[Any]]:
    """The held-out cases, each with the number of its row among those that this gives."""
    graph, samples = exported.graphs[0].name, list[Sample[Any]]()
    paths = exported.cases(graph).paths("held-out")
    for path, sample in zip(paths, front.samples_of(map(read_case, paths)), strict=True):
        if sample:
            case, origin = read_case(path), {ROW: np.array(len(samples))}
            case.header.shapes = {name: case.header.shapes[name] for name in outputs}
            expected, real = (
                {name: it[name] for name in outputs if name in it} for it in (case.expected, case.real)
            )
            Export.cases_in(folder, graph).add(
                len(samples), replace(case, expected=expected, real=real, origin=origin)
            )
            samples.append(sample)
    return samples


def _whole_gate(raw: RawFile, file: str, ending: Ending, exported: Export) -> Finding:
    if reason := raw.why_not_loading():
        return Finding(reason=reason)
    if (finding := raw.judge(f"{file}, from raw rows")).reason or raw.runner.key != LOCAL:
        return finding
    try:
        answered = answer_vectors(raw.open_itself(), ending, exported.raw_vectors())
    except WrongAnswer as wrong:
        return Finding(reason=str(wrong))
    lossy = VARIANTS[raw.variant].lossy
    limit = Budget({}, raw.settings.budget, raw.variant).limit("answer_error") if lossy else RMS_TOLERANCE
    return Finding.of([*finding.figures, *figures_of(answered, file, limit, exact=not lossy)])
