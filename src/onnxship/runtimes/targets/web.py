"""transformers.js in a browser, and which of a release's files it should load on each device.

The runners are the builds of ONNX Runtime Web that it comes with, on WebAssembly and on WebGPU.
"""

import shutil
import sys
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from onnxship.core.errors import BadInput, first_line
from onnxship.core.libraries import import_extra
from onnxship.core.manifest import ConsumerVerdict, Machine, Manifest, Runtime, Verdict
from onnxship.core.model_files import read_json, read_processor, update_json
from onnxship.predict.base import SETTINGS_FILE
from onnxship.runtimes.browser.page import CHROMIUM_VARIABLE, find_chromium
from onnxship.runtimes.browser.transformers_js import DTYPES, SCRIPT, TransformersJs
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.remote import RemoteSession, cached_runtime, download, fetch_once
from onnxship.runtimes.runner import Runner
from onnxship.runtimes.target import Target, Trait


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
        is_int8 = variant in ("int8", "pruned")
        return (*self.traits, Trait.CPU_KERNELS, Trait.ANY_SHAPE) if is_int8 else self.traits

    def runners(self, machine: Machine) -> list[Runner]:
        first, *others = browsers(machine.threads)
        return [first, *super().runners(machine), *others]

    def add_companions(self, folder: Path) -> None:
        """transformers.js does not look inside processor_config.json."""
        if (settings := read_processor(folder)) and not (
            path := folder / "preprocessor_config.json"
        ).exists():
            update_json(path, settings)
        _name_the_language(folder)

    def finish_release(self, folder: Path, manifest: Manifest) -> None:
        """Without this, transformers.js asks for the int8 file on WASM, whether or not there is one."""
        if (folder / "config.json").exists() and (dtypes := default_dtypes(manifest)):
            devices = {device: {"dtype": dtype} for device, dtype in dtypes.items()}
            settings = devices.get("wasm", {}) | {"device_config": devices}
            update_json(folder / "config.json", {"transformers.js_config": settings})


def _name_the_language(folder: Path) -> None:
    """Whisper's config may fix a language and a task by their tokens. transformers.js reads only names."""
    settings, rules = read_json(folder / SETTINGS_FILE), read_json(path := folder / "generation_config.json")
    if not (rules.get("is_multilingual") and settings.get("prompt")):
        return
    fixed = {"task": rules.get("task_to_id") or {}}
    if not settings["decoding"]["speech"]["languages"]:
        fixed["language"] = rules.get("lang_to_id") or {}
    for key, tokens in fixed.items():
        if name := next((name for name, token in tokens.items() if token in settings["prompt"]), None):
            update_json(path, {key: name.strip("<|>")})


def offered(manifest: Manifest) -> ConsumerVerdict | None:
    """That of the newer transformers.js on the files that are the default on WASM, if it can use them."""
    files = _default_files(manifest, "wasm")
    return _usable(manifest, files) if files else None


def default_dtypes(manifest: Manifest) -> dict[str, dict[str, str]]:
    """For each device, the `dtype` of each graph. A device on which every file failed is left out."""
    defaults = {device: _default_files(manifest, device) for device in ("wasm", "webgpu")}
    return {
        device: {verdict.graph: DTYPES[verdict.variant] for verdict in files}
        for device, files in defaults.items()
        if files
    }


def _default_files(manifest: Manifest, device: str) -> list[Verdict] | None:
    runners = [f"{device}-{library}" for library in BUILDS]
    sets = [*_sets(manifest, recommended_first=device == "wasm")]
    sets = [it for it in sets if _usable(manifest, it)] or sets
    # What passed in both versions, or else in the newer one.
    return next((it for some in (runners, runners[:1]) for it in sets if not _fails(it, some)), None)


def _usable(manifest: Manifest, files: list[Verdict]) -> ConsumerVerdict | None:
    names, runner = {verdict.file for verdict in files}, f"wasm-{max(BUILDS)}"
    own = (it for it in manifest.consumers if it.runner == runner and names.issuperset(it.files))
    return next((it for it in own if it.is_usable), None)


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


class Build(NamedTuple):
    library: str
    """The version of transformers.js."""
    version: str
    script: str
    wasm: str


BUILDS = {
    # The two have different implementations of WebGPU.
    4: Build(
        "4.3.2", "1.31.0-dev.20260914-8d85527a0", "ort.webgpu.min.mjs", "ort-wasm-simd-threaded.asyncify"
    ),
    3: Build("3.8.1", "1.22.0-dev.20250409-89f8206ba4", "ort.min.mjs", "ort-wasm-simd-threaded.jsep"),
}
PAGE = sys.executable, "-P", "-m", "onnxship.runtimes.browser.page"
ANOTHER_CHROMIUM = f"Update it, or name another in {CHROMIUM_VARIABLE}."
INSTALL_NPM = "brew install node" if sys.platform == "darwin" else "sudo apt-get install npm"


@dataclass(frozen=True)
class Browser(Runner):
    device: Literal["wasm", "webgpu"]
    library: int
    """The major version of transformers.js."""
    threads: int
    optional, comparing_seconds = True, 5

    @property
    def name(self) -> str:
        return f"{'WASM' if self.device == 'wasm' else 'WebGPU'} (transformers.js {self.library})"

    @property
    def key(self) -> str:
        return f"{self.device}-{self.library}"

    @property
    def scorer(self) -> Runner:
        return OnnxRuntime(self.threads)

    @property
    def consumer(self) -> TransformersJs | None:
        """Its own code is the same on both devices."""
        build = BUILDS[self.library]
        if self.device == "webgpu":
            return None
        return TransformersJs(build.library, self._folder, build.wasm, self.threads)

    def fetch(self) -> None:
        _require_playwright()
        if not self._folder.exists() and shutil.which("npm") is None:
            raise BadInput(self._not_fetched)
        fetch_once(self._folder, self._unpack)

    def set_up(self) -> None:
        self.fetch()
        if find_chromium() is None:
            failure = "Playwright could not fetch Chromium. Install it with your system's package manager."
            download([sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"], failure)

    def describe(self) -> Runtime:
        _require_playwright()
        if not self._folder.exists():
            raise BadInput(self._not_fetched)
        try:
            chromium = _chromium_facts(find_chromium())
        except RuntimeError as error:
            fix = ANOTHER_CHROMIUM if find_chromium() else "Run `onnxship setup web`."
            raise BadInput(f"Chromium does not start: {first_line(error)}. {fix}") from None
        version = f"ONNX Runtime Web {BUILDS[self.library].version} in Chromium {chromium['version']}"
        runtime = Runtime(runner=self.key, name=self.name, version=version)
        if self.device == "wasm":
            return runtime
        if (adapter := chromium["adapter"]) is None:
            raise BadInput(f"Chromium finds no WebGPU adapter. {ANOTHER_CHROMIUM}")
        runtime.version += f", on {adapter['name']}"
        return runtime.model_copy(update={"has_fp16": adapter["fp16"], "spot_check": adapter["software"]})

    def open(self, path: Path, *, brief: bool = False) -> RemoteSession:
        from onnxship.core.graph_files import external_files

        build, weights = BUILDS[self.library], external_files(path)
        files = self.scripts | {"model.onnx": path} | {f"weights/{it}": path.parent / it for it in weights}
        options = {"script": build.script, "device": self.device, "threads": self.threads, "weights": weights}
        return RemoteSession(PAGE, chromium=find_chromium(), files=files, options=options)

    @property
    def scripts(self) -> dict[str, Path]:
        """The runtime's files, by their addresses on the page."""
        return {f"ort/{file.name}": file for file in self._folder.iterdir()}

    @property
    def _folder(self) -> Path:
        return cached_runtime(f"transformers.js-{BUILDS[self.library].library}")

    def _unpack(self, folder: Path) -> None:
        """Each package has a dozen builds. We keep the one for browsers, and the runtime that it loads."""
        build = BUILDS[self.library]
        pack = ["npm", "pack", "--loglevel=error", "--fetch-retries=0", "--no-update-notifier"]
        wanted = {
            f"onnxruntime-web@{build.version}": (build.script, f"{build.wasm}.mjs", f"{build.wasm}.wasm"),
            f"@huggingface/transformers@{build.library}": (SCRIPT,),
        }
        for name, files in wanted.items():
            download([*pack, "--pack-destination", folder, name], self._not_fetched)
            (archive,) = folder.glob("*.tgz")
            with tarfile.open(archive) as package:
                for file in files:
                    if content := package.extractfile(f"package/dist/{file}"):
                        (folder / file).write_bytes(content.read())
            archive.unlink()

    @property
    def _not_fetched(self) -> str:
        if shutil.which("npm") is None:
            return f"There is no npm to fetch transformers.js. Run `{INSTALL_NPM} && onnxship setup web`."
        return "npm could not fetch transformers.js. With a network, run `onnxship setup web`."


def browsers(threads: int) -> list[Browser]:
    return [Browser(device, library, threads) for device in ("wasm", "webgpu") for library in BUILDS]


def _require_playwright() -> None:
    import_extra("playwright", "web", "Running files in a browser")


@cache
def _chromium_facts(chromium: str | None) -> dict[str, Any]:
    return RemoteSession(PAGE, chromium=chromium, files={}, options=None).facts
