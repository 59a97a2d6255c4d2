"""Judging a release that other code or other libraries made, by today's gate.

The findings are kept beside the store and not in it, so that pruning never causes another export.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from onnxship.core.errors import tolerated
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
    with tolerated("Judging the last release") as outcome:
        faults = list(islice(_faults(manifest, copy, exported, settings), 1))
    if outcome.error:
        faults = [f"its files do not run on today's cases: {outcome.cause}"]
    (aside := copy / "faults.txt").write_text("\n".join(faults), encoding="utf-8")
    _record(manifest).parent.mkdir(exist_ok=True)
    aside.replace(_record(manifest))
    return faults


def _faults(manifest: Manifest, copy: Path, exported: Export, settings: VerifySettings) -> Iterator[str]:
    """Only the first is to be trusted, since the later files may need the one that failed."""
    from onnxship.runtimes.fit import is_silently_wrong
    from onnxship.verify.verifier import Verifier

    if [graph.name for graph in manifest.graphs] != [graph.name for graph in exported.graphs]:
        yield "it has other graphs"
    verifier = Verifier(exported, copy, settings, stage=lambda candidate: None)
    for graph in (graph for graph in manifest.graphs if not graph.variants[0].released):
        verifier.take_as_released(graph.name, [it.file for it in graph.variants if it.released])
    for was in (verdict for verdict in manifest.verdicts if verdict.released):
        if is_silently_wrong(copy / was.file):
            yield f"{was.file}: ONNX Runtime 1.20 and 1.21.0 load it, and give wrong answers for batches"
        now = verifier.verdict(Candidate(graph=was.graph, variant=was.variant), [was.variant])
        if now.reason:
            yield f"{now.file}: {now.reason}"
        for runtime in settings.runtimes:
            if now.failed_in(runtime.runner) and not was.failed_in(runtime.runner):
                yield f"{now.file}: in {runtime.name}, {now.runtimes[runtime.runner].reason}"


def _record(manifest: Manifest) -> Path:
    key = [fixed_files(manifest), manifest.fingerprints, own_code(), library_versions()]
    return home() / "judged" / hash_value(key)
