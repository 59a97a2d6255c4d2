"""Which of a release's files transformers.js should load on each device."""

from collections.abc import Iterator

from onnxship.core.manifest import Manifest, Verdict
from onnxship.runtimes.browser.runner import BUILDS

DTYPES = {"fp32": "fp32", "q4": "q4", "int8": "q8", "q4f16": "q4f16", "fp16": "fp16"}
"""Its name for each variant, the safest on WebGPU first: integer products fall back on the CPU there."""


def default_dtypes(manifest: Manifest) -> dict[str, dict[str, str]]:
    """For each device, the `dtype` of each graph. A device on which every file failed is left out."""
    defaults = {}
    for device in ("wasm", "webgpu"):
        runners = [f"{device}-{library}" for library in BUILDS]
        sets = [*_sets(manifest, recommended_first=device == "wasm")]
        # What passed in both versions, or else in the newer one.
        sound = (it for some in (runners, runners[:1]) for it in sets if not _fails(it, some))
        if files := next(sound, None):
            defaults[device] = {verdict.graph: DTYPES[verdict.variant] for verdict in files}
    return defaults


def _sets(manifest: Manifest, *, recommended_first: bool) -> Iterator[list[Verdict]]:
    """The sets of files that have been judged together, and that transformers.js has names for."""
    released = [it for it in manifest.verdicts if it.released and it.variant in DTYPES]
    recommended = [it for it in released if it.file in manifest.recommended_files]
    alike = [[it for it in released if it.variant == variant] for variant in DTYPES]
    ordered = [recommended, *alike] if recommended_first else [*alike, recommended]
    return (files for files in ordered if len(files) == len(manifest.graphs))


def _fails(files: list[Verdict], runners: list[str]) -> bool:
    """WebGPU is known to refuse decoders that an encoder feeds, so there, those must be seen to pass."""
    return any(
        there.outcome == "failed" or (there.outcome == "not run" and verdict.after and "webgpu" in runner)
        for verdict in files
        for runner, there in verdict.runtimes.items()
        if runner in runners
    )
