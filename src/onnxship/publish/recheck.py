"""Check a release after the fact, as someone who downloads it would find it. This needs no torch."""

from collections.abc import Sequence
from pathlib import Path

from onnxship.core import progress
from onnxship.core.errors import BadInput, GateRefused
from onnxship.core.integrity import altered_files, fixed_files, read_manifest
from onnxship.core.machine import describe_machine
from onnxship.core.manifest import MANIFEST, VECTORS
from onnxship.core.paths import expanded
from onnxship.core.store import scratch_folder
from onnxship.core.variants import VARIANTS
from onnxship.publish.destinations import open_destination
from onnxship.publish.history import no_release, revision_named
from onnxship.runtimes.lineup import runners_named
from onnxship.runtimes.onnx_runtime import LOCAL
from onnxship.runtimes.runner import Runner
from onnxship.settings.destination import POINTER, parse_destination
from onnxship.verify.raw_input import check_raw_vectors
from onnxship.verify.vectors import check_vectors, read_vectors


def recheck(release: str, revision: str | None, named: Sequence[str] = ()) -> str:
    """What was found right in a folder or at a destination. Raises `GateRefused` with whatever is wrong."""
    runners = runners_named(named or [LOCAL], describe_machine(None))
    for runner in runners:
        runner.fetch()
        runner.prepare()
    runners = [runner for runner in runners if not runner.rounds_floats]  # The vectors need full precision.
    folder = expanded(release)
    if folder.exists() and not (folder / POINTER).exists():
        if revision:
            raise BadInput(
                f"--revision applies to Hub repos and other destinations, not to {release}. Leave it out."
            )
        return _recheck_folder(folder.resolve(), release, runners)  # The link `current` may move meanwhile.

    name = parse_destination(folder if folder.exists() else release)
    with scratch_folder() as scratch:
        with open_destination(name) as destination:
            if (found := revision_named(destination, revision)).manifest is None:
                raise no_release(name, revision)
            found.download_release(scratch)
        return _recheck_folder(scratch, f"{found.tag} in {name}", runners)


def _recheck_folder(folder: Path, name: str, runners: list[Runner]) -> str:
    if (manifest := read_manifest(folder)) is None:
        raise BadInput(f"{name} has no readable {MANIFEST}. Give the folder that `onnxship run` wrote.")
    progress.report("checking the hashes")
    problems = [
        f"{file} {'does not have the hash in the manifest' if (folder / file).exists() else 'is missing'}"
        for file in altered_files(folder, manifest)
    ]
    if not problems and VECTORS not in manifest.files:
        problems = ["it carries no test vectors"]
    halves = [it.file for it in manifest.verdicts if it.released and VARIANTS[it.variant].half]
    remarks, usual = [], [runner.key for runner in runners] == [LOCAL]
    for runner in () if problems else runners:
        progress.report(f"running the test vectors in {runner.name}")
        skipped = [] if runner.describe().has_fp16 else halves
        remarks += [f"{file} was not run in {runner.name}, for lack of shader-f16." for file in skipped]
        found = check_vectors(folder, runner, but=skipped)
        problems += found if usual else [f"in {runner.name}, {problem}" for problem in found]
    if not problems:
        vectors = read_vectors((folder / VECTORS).read_bytes())
        problems = check_raw_vectors(folder, manifest, vectors.from_raw_input)
        if manifest.raw_input:
            from onnxship.wrap.answers import check_wrapped

            problems += check_wrapped(folder, manifest.raw_input, vectors.from_raw_input)
    if problems:
        raise GateRefused("\n".join([f"{name} is not sound:", *(f"- {problem}" for problem in problems)]))
    checked = sum(bool(outputs) for files in vectors.tolerances.values() for outputs in files.values())
    where = "" if usual else f" in {', '.join(runner.name for runner in runners)}"
    sound = (
        f"{name} is sound: {len(fixed_files(manifest))} files have their hashes, "
        f"and {checked} ONNX {'file' if checked == 1 else 'files'} reproduced the test vectors{where}."
    )
    if count := len(vectors.from_raw_input.vectors):
        is_exact = any(it.released and not VARIANTS[it.variant].lossy for it in manifest.verdicts)
        answers = "the answers of the model's own library" if is_exact else "answers, which are not exact"
        sound += f" From {count} raw inputs, it gives {answers}."
    if manifest.raw_input:
        sound += f" {manifest.raw_input.verdict.file} alone answers them within its limits."
    return " But ".join([sound, " ".join(remarks)]) if remarks else sound
