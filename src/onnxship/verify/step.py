"""Lay the files out as a release, and put each through the gate."""

from __future__ import annotations

import shutil
from pathlib import Path

from onnxship.core.errors import GateRefused
from onnxship.core.hashing import checksum, hash_folder
from onnxship.core.machine import describe_machine
from onnxship.core.manifest import Verdict
from onnxship.core.store import cached
from onnxship.export.record import Candidate, Candidates, Export, Optimized, Verified
from onnxship.gate.evidence import weak_evidence
from onnxship.settings import Settings

OPTIONS = ("budget", "variants", "target", "oldest_runtime", "max_size", "provider")


def verify(exported: Export, optimized: Optimized, made: Candidates, settings: Settings) -> Verified:
    """Raises `GateRefused` if a variant that the run depends on fails."""

    def build(staged: Path) -> Verified:
        from onnxship.core.graph_files import append_metadata
        from onnxship.verify.vectors import write_vectors
        from onnxship.verify.verifier import Examiner

        shutil.copytree(Export.companions_in(exported.folder), staged, dirs_exist_ok=True)
        for folder in filter(Path.exists, (optimized.folder / "onnx", made.folder / "onnx")):
            shutil.copytree(folder, staged / "onnx", dirs_exist_ok=True)
        for path in staged.glob("onnx/*.onnx"):
            append_metadata(path, exported.metadata)
        examiner = Examiner(exported, staged, settings)
        verdicts = [
            examiner.verdict(candidate, graph)
            for graph in exported.graphs
            for candidate in (Candidate(graph=graph.name, variant="fp32"), *made.candidates)
            if candidate.graph == graph.name
        ]
        write_vectors(staged, verdicts, exported.cases, examiner.session)
        return Verified(verdicts=verdicts, changes=examiner.changes, files=hash_folder(staged, checksum))

    # Integer arithmetic differs between CPUs, so a verdict from another machine does not carry over.
    machine = describe_machine(1)
    inputs = [
        exported.digest,
        exported.metadata,
        optimized.digest,
        made.digest,
        settings.pick(*OPTIONS),
        machine,
    ]
    verified = cached(Verified, inputs, build, force=settings.force)
    if refused := _refused(verified.verdicts, exported, settings):
        raise GateRefused(_refusal(refused, exported), tuple(verified.verdicts))
    return verified


def _refused(verdicts: list[Verdict], exported: Export, settings: Settings) -> list[Verdict]:
    """A wrong fp32 file, a named variant that is left out, and all of a graph that has no file left."""
    refused = []
    for graph in exported.graphs:
        own, named = (
            [verdict for verdict in verdicts if verdict.graph == graph.name],
            graph.own(settings).variants,
        )
        any_left = any(verdict.released for verdict in own)
        refused += [
            verdict
            for verdict in own
            if verdict.reason
            and (_is_wrong_export(verdict) or (verdict.variant in named if named else not any_left))
        ]
    return refused


def _is_wrong_export(verdict: Verdict) -> bool:
    return verdict.variant == "fp32" and not verdict.passed


def _refusal(refused: list[Verdict], exported: Export) -> str:
    lines = [f"The gate refused {verdict.file}: {verdict.reason}." for verdict in refused]
    if any(map(_is_wrong_export, refused)):
        lines.append("The export itself is wrong for this model. Another --opset may give a right one.")
    else:
        lines.append(
            "Ask for other --variants or, if you accept this, change --budget or the target's limits."
        )
    return "\n".join([*lines, *weak_evidence(exported.evidence), "Nothing was replaced or published."])
