"""Judging a release that other code or other libraries made, by today's gate.

The findings are kept beside the store and not in it, so that pruning never causes another export.
"""

from pathlib import Path

from onnxship.core.hashing import hash_value
from onnxship.core.home import home
from onnxship.core.integrity import fixed_files
from onnxship.core.manifest import Manifest
from onnxship.core.store import library_versions, own_code
from onnxship.export.record import Export
from onnxship.quantize.record import Candidate
from onnxship.verify.record import VerifySettings


def known_faults(manifest: Manifest) -> list[str] | None:
    """What today's gate finds wrong with the release. None if it has not judged it yet."""
    if manifest.gate == own_code() and manifest.libraries == library_versions():
        return []
    if not (record := _record(manifest)).is_file():
        return None
    record.touch()  # Pruning goes by the time of last use.
    return record.read_text(encoding="utf-8").splitlines()


def find_faults(manifest: Manifest, copy: Path, exported: Export, settings: VerifySettings) -> list[str]:
    """`copy` is a scratch folder with the release, since the gate deletes what fails."""
    from onnxship.verify.verifier import Verifier

    released = [verdict for verdict in manifest.verdicts if verdict.released]
    if {verdict.graph for verdict in released} != {graph.name for graph in exported.graphs}:
        faults = ["it has other graphs"]
    else:
        verifier = Verifier(exported, copy, settings, stage=lambda candidate: None)
        verdicts = (
            verifier.verdict(Candidate(graph=it.graph, variant=it.variant), [it.variant]) for it in released
        )
        faults = [f"{verdict.file}: {verdict.reason}" for verdict in verdicts if verdict.reason]
    (aside := copy / "faults.txt").write_text("\n".join(faults), encoding="utf-8")
    _record(manifest).parent.mkdir(exist_ok=True)
    aside.replace(_record(manifest))
    return faults


def _record(manifest: Manifest) -> Path:
    key = [fixed_files(manifest), manifest.fingerprints, own_code(), library_versions()]
    return home() / "judged" / hash_value(key)
