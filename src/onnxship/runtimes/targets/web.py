"""transformers.js in a browser."""

from pathlib import Path

from onnxship.core.manifest import Machine, Manifest
from onnxship.core.model_files import read_json, update_json
from onnxship.runtimes.browser.runner import browsers
from onnxship.runtimes.needs import Trait
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target
from onnxship.runtimes.transformers_js import default_dtypes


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
