"""Lay the files out as a release, and put each through the gate."""

from __future__ import annotations

from pathlib import Path

from onnxship.errors import GateRefused, first_line
from onnxship.hashing import checksum, hash_folder
from onnxship.machine import describe_machine, thread_count
from onnxship.manifest import Verdict
from onnxship.release.evidence import weak_evidence
from onnxship.settings import Settings
from onnxship.steps.records import Candidate, Candidates, Export, ExportedGraph, Optimized, Verified
from onnxship.store import cached, link_or_copy
from onnxship.variants import VARIANTS


def verify(exported: Export, optimized: Optimized, made: Candidates, settings: Settings) -> Verified:
    """Raises `GateRefused` if a variant that the run depends on fails."""

    def build(staged: Path) -> Verified:
        _stage(Export.companions_in(exported.folder), staged)
        _stage(optimized.folder / "onnx", staged / "onnx")
        _stage(made.folder / "onnx", staged / "onnx")
        verdicts = [
            _verdict(candidate, graph, exported, staged, settings)
            for graph in exported.graphs
            for candidate in (Candidate(graph=graph.name, variant="fp32"), *made.candidates)
            if candidate.graph == graph.name
        ]
        return Verified(verdicts=verdicts, files=hash_folder(staged, checksum))

    # Integer arithmetic differs between CPUs, so a verdict from another machine does not carry over.
    inputs = [exported.digest, optimized.digest, made.digest, settings.budget, describe_machine(1)]
    verified = cached(Verified, inputs, build, force=settings.force)
    refused = [
        verdict
        for verdict in verified.verdicts
        if verdict.variant in settings.required and not verdict.passed
    ]
    if refused:
        raise GateRefused(_refusal(refused, exported), tuple(verified.verdicts))
    return verified


def _stage(source: Path, target: Path) -> None:
    for file in source.rglob("*"):
        if file.is_file():
            link_or_copy(file, target / file.relative_to(source))


def _verdict(
    candidate: Candidate, graph: ExportedGraph, exported: Export, staged: Path, settings: Settings
) -> Verdict:
    import onnx

    from onnxship.gate.budget import Budget
    from onnxship.gate.judge import Finding, judge
    from onnxship.graph_files import files_of
    from onnxship.runtime import Session

    path = staged / candidate.file
    finding = Finding(reason=candidate.problem)
    if candidate.problem is None:
        try:
            onnx.checker.check_model(path)
            session = Session(path, thread_count(settings.threads))
        except (OSError, MemoryError):
            raise
        except Exception as error:
            finding = Finding(
                reason=f"it is not a valid model: {first_line(error).replace(f'{staged}/', '')}"
            )
        else:
            budget = (
                Budget(graph.measure.limits, settings.budget) if VARIANTS[candidate.variant].lossy else None
            )
            finding = judge(session, exported.cases(graph.name), graph.measure, budget, title=candidate.file)
    size = sum(file.stat().st_size for file in files_of(path)) or None
    if finding.reason:
        for file in files_of(path):
            file.unlink()
    return Verdict(
        graph=graph.name,
        variant=candidate.variant,
        file=candidate.file,
        passed=finding.reason is None,
        reason=finding.reason,
        figures=finding.figures,
        recipe=candidate.recipe,
        size_bytes=size,
    )


def _refusal(refused: list[Verdict], exported: Export) -> str:
    lines = [f"The gate refused {verdict.file}: {verdict.reason}." for verdict in refused]
    if all(verdict.variant != "fp32" for verdict in refused):
        lines.append("Leave the variant out of --variants or, if you accept these figures, change --budget.")
    else:
        lines.append("The export itself is wrong for this model. Another --opset may give a right one.")
    return "\n".join([*lines, *weak_evidence(exported.evidence), "Nothing was replaced or published."])
