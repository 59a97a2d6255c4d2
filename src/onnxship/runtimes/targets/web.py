"""transformers.js in a browser, and which of a release's files it should load on each device."""

from collections.abc import Iterator
from pathlib import Path

from onnxship.core.manifest import Machine, Manifest, Verdict
from onnxship.core.model_files import read_json, update_json
from onnxship.runtimes.browser.runner import BUILDS, browsers
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target, Trait

DTYPES = {"fp32": "fp32", "q4": "q4", "int8": "q8", "q4f16": "q4f16", "fp16": "fp16"}
"""Its name for each variant, the safest on WebGPU first: integer products fall back on the CPU there."""


class Web(Target):
    name = "web"
    untested = "other browsers than Chromium, and other GPUs"
    library = "transformers.js"
    single_file = True
    traits = (Trait.FUSED_OPERATORS, Trait.WASM, Trait.WEBGPU)
    advisory_runners = ("wasm-3", "webgpu-4", "webgpu-3")
    oldest_runtime: str | None = "1.21"
    """What transformers.js 3 runs in Node."""

    def traits_of(self, variant: str) -> tuple[Trait, ...]:
        """The int8 file is meant for WASM, and the others for WebGPU."""
        return (*self.traits, Trait.CPU_KERNELS) if variant == "int8" else self.traits

    def runners(self, machine: Machine) -> list[Runner]:
        first, *others = browsers(machine.threads)
        return [first, *super().runners(machine), *others]

    def add_companions(self, folder: Path) -> None:
        """transformers.js does not look inside processor_config.json."""
        nested, path = read_json(folder / "processor_config.json"), folder / "preprocessor_config.json"
        if (config := nested.get("feature_extractor") or nested.get("image_processor")) and not path.exists():
            update_json(path, {"processor_class": nested.get("processor_class"), **config})

    def finish_release(self, folder: Path, manifest: Manifest) -> None:
        """Without this, transformers.js asks for the int8 file on WASM, whether or not there is one."""
        if (folder / "config.json").exists() and (dtypes := default_dtypes(manifest)):
            devices = {device: {"dtype": dtype} for device, dtype in dtypes.items()}
            settings = devices.get("wasm", {}) | {"device_config": devices}
            update_json(folder / "config.json", {"transformers.js_config": settings})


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
