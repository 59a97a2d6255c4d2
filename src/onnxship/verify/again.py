"""Judging a release that other code or other libraries made, by today's gate.

The findings are kept beside the store and not in it, so that pruning never causes another export.
"""

from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from onnxship.core.errors import tolerated
from onnxship.core.hashing import hash_value
from onnxship.core.home import home
from onnxship.core.integrity import fixed_files
from onnxship.core.manifest import Manifest
from onnxship.core.store import library_versions, own_code
from onnxship.export.record import Export
from onnxship.quantize.record import Candidate
from onnxship.verify.record import VerifySettings


class Judgment(BaseModel):
    faults: list[str] = []
    """What is wrong with the first file that fails. The later ones may need it, so they are not judged."""
    unproven: list[str] = []
    """The files that are within every limit, but that today's gate would not release unasked."""


def known_judgment(manifest: Manifest) -> Judgment | None:
    """None if today's gate has not judged the release yet."""
    if manifest.gate == own_code() and manifest.libraries == library_versions():
        return Judgment()
    if not (record := _record(manifest)).is_file():
        return None
    record.touch()  # Pruning goes by the time of last use.
    return Judgment.model_validate_json(record.read_bytes())


def judge_again(
    manifest: Manifest,
    copy: Path,
    exported: Export,
    settings: VerifySettings,
    other_faults: Callable[[], list[str]] = list,
) -> Judgment:
    """`copy` is a scratch folder with the release, and is written to."""
    with tolerated("Judging the last release") as outcome:
        judgment = _judge(manifest, copy, exported, settings)
        judgment.faults = judgment.faults or other_faults()
    if outcome.error:
        judgment = Judgment(faults=[f"its files do not run on today's cases: {outcome.cause}"])
    (aside := copy / "judgment.json").write_text(judgment.model_dump_json(), encoding="utf-8")
    _record(manifest).parent.mkdir(exist_ok=True)
    aside.replace(_record(manifest))
    return judgment


def _judge(manifest: Manifest, copy: Path, exported: Export, settings: VerifySettings) -> Judgment:
    from onnxship.runtimes.fit import is_silently_wrong
    from onnxship.verify.verifier import Verifier

    if [graph.name for graph in manifest.graphs] != [graph.name for graph in exported.graphs]:
        return Judgment(faults=["it has other graphs"])
    released = [verdict for verdict in manifest.verdicts if verdict.released]
    keeping = settings.model_copy(update={"kept": tuple(verdict.file for verdict in released)})
    verifier = Verifier(exported, copy, keeping)
    # Without an fp32 file to fall back on, a graph's other files stand beside those of the earlier graphs.
    for graph in (graph for graph in manifest.graphs if not graph.variants[0].released):
        verifier.released[graph.name] += [it.file for it in graph.variants if it.released]
    unproven = []
    for was in released:
        if is_silently_wrong(copy / was.file):
            fault = "ONNX Runtime 1.20 and 1.21.0 load it, and give wrong answers for batches"
            return Judgment(faults=[f"{was.file}: {fault}"])
        now = verifier.verdict(Candidate(graph=was.graph, variant=was.variant))
        if now.reason:
            return Judgment(faults=[f"{now.file}: {now.reason}"])
        for runtime in settings.runtimes:
            if now.failed_in(runtime.runner) and not was.failed_in(runtime.runner):
                reason = now.runtimes[runtime.runner].reason
                return Judgment(faults=[f"{now.file}: in {runtime.name}, {reason}"])
        if now.outcome == "unproven" and was.variant not in settings.named(exported, was.graph):
            unproven.append(was.file)
    return Judgment(unproven=unproven)


def _record(manifest: Manifest) -> Path:
    key = [fixed_files(manifest), manifest.fingerprints, own_code(), library_versions()]
    return home() / "judged" / hash_value(key)
