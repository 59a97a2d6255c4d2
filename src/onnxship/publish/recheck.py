"""Check a release after the fact, as someone who downloads it would find it. This needs no torch."""

from pathlib import Path
from tempfile import TemporaryDirectory

from onnxship.core import progress
from onnxship.core.errors import BadInput, GateRefused
from onnxship.core.home import home
from onnxship.core.integrity import altered_files, fixed_files, read_manifest
from onnxship.core.manifest import MANIFEST, VECTORS
from onnxship.verify.vectors import check_vectors, read_vectors


def recheck(release: str, revision: str | None) -> str:
    """What was found right in a folder or a Hub repo. Raises `GateRefused` with whatever is wrong."""
    folder = Path(release).expanduser()
    if folder.exists():
        if revision:
            raise BadInput(f"--revision applies to Hub repos, and {release} is a local path. Leave it out.")
        return _recheck_folder(folder, release)

    from onnxship.publish.history import no_release, reading
    from onnxship.publish.mirror import download_release

    home().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=home()) as scratch:  # The system's temporary folder is often in memory.
        with reading(release, revision) as tree:
            if tree.manifest is None:
                raise no_release(release, revision)
            download_release(tree, Path(scratch))
        return _recheck_folder(Path(scratch), f"{release} at {str(tree.commit)[:8]}")


def _recheck_folder(folder: Path, name: str) -> str:
    if (manifest := read_manifest(folder)) is None:
        raise BadInput(f"{name} has no readable {MANIFEST}. Give the folder that `onnxship run` wrote.")
    progress.report("checking the hashes")
    problems = [
        f"{file} {'does not have the hash in the manifest' if (folder / file).exists() else 'is missing'}"
        for file in altered_files(folder, manifest)
    ]
    if not problems:
        progress.report("running the test vectors")
        problems = check_vectors(folder) if VECTORS in manifest.files else ["it carries no test vectors"]
    if problems:
        raise GateRefused("\n".join([f"{name} is not sound:", *(f"- {problem}" for problem in problems)]))
    tolerances = read_vectors((folder / VECTORS).read_bytes()).tolerances
    checked = sum(bool(outputs) for files in tolerances.values() for outputs in files.values())
    return (
        f"{name} is sound: {len(fixed_files(manifest))} files have their hashes, "
        f"and {checked} ONNX file{'s' * (checked != 1)} reproduced the test vectors."
    )
