"""transformers.js itself, in Chromium on WASM: the model card's example, run on a release's raw inputs."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from onnxship.core import progress
from onnxship.core.errors import tolerated
from onnxship.core.manifest import Example
from onnxship.gate.answers import Difference, RawVector, as_json, difference
from onnxship.runtimes.browser.calls import PHOTO, SPEECH, Call, call_for
from onnxship.runtimes.browser.page import Site, find_chromium, open_page
from onnxship.runtimes.consumer import Consumer, DoesNotLoad, Reply

DTYPES = {"fp32": "fp32", "q4": "q4", "int8": "q8", "q4f16": "q4f16", "fp16": "fp16"}
"""Its name for each variant, the safest on WebGPU first: integer products fall back on the CPU there."""
SCRIPT, PLACE = "transformers.min.js", "release"
IMPORTS = {"imports": {"@huggingface/transformers": f"./ort/{SCRIPT}"}}
CALL = "async ([name, argument]) => (await import('./example.js')).call(name, argument)"
Run = Callable[[list[Any], Site, bool], Any]
"""Takes the arguments of the example's `run`, the files that they name, and whether Pillow resizes."""


@dataclass(frozen=True)
class TransformersJs(Consumer):
    version: str
    scripts: Path
    """The folder that holds it, with its ONNX Runtime Web."""
    wasm: str
    threads: int

    @property
    def name(self) -> str:
        return f"transformers.js {self.version}"

    def loads(self, variant: str) -> bool:
        return variant in DTYPES

    def example(
        self, folder: Path, task: str, variants: Mapping[str, str], first: RawVector
    ) -> Example | None:
        if not (call := call_for(folder, task)):
            return None
        # A test vector's threshold suits only its picture, and its limit would cut a reader's transcript.
        options = {
            name: it for name, it in first.options.items() if name != "threshold" and call.file != SPEECH
        }
        if not (arguments := _arguments(call, first.model_copy(update={"options": options}), {})):
            return None
        loading: dict[str, Any] = {"device": "wasm", "dtype": {it: DTYPES[variants[it]] for it in variants}}
        if len(variants) == 1:
            ((graph, loading["dtype"]),) = loading["dtype"].items()
            loading |= {} if graph == "model" else {"model_file_name": graph}
        return Example(task=call.task or task, script=call.script, loading=loading, arguments=arguments)

    def ask(self, folder: Path, example: Example, vectors: Sequence[RawVector]) -> list[Reply | None]:
        call = call_for(folder, example.task)
        assert call
        with self.running(folder, example) as run:
            return [_reply(run, call, vector) for vector in progress.track(vectors, f"in {self.name}")]

    @contextmanager
    def running(self, folder: Path, example: Example) -> Iterator[Run]:
        from playwright.sync_api import Error

        site: Site = {f"ort/{file.name}": file for file in self.scripts.iterdir()}
        site |= {f"models/{PLACE}/{it.relative_to(folder).as_posix()}": it for it in folder.rglob("*.*")}
        site["example.js"] = Path(__file__).with_name("example.js")
        site["card.js"] = _module(example, PLACE, is_local=True).encode()

        def call(name: str, argument: object, failure: type[Exception]) -> Any:
            try:
                found = json.loads(page.evaluate(CALL, [name, argument]), object_hook=_with_arrays)
            except Error:
                raise DoesNotLoad("the page crashed, perhaps for lack of memory") from None
            if "error" in found:
                raise failure(found["error"])
            return found["answer"]

        def run(arguments: list[Any], files: Site, as_pillow: bool) -> Any:
            site.update(files)
            with progress.running_samples():
                return call("answer", {"given": arguments, "asPillow": as_pillow}, RuntimeError)

        with open_page(find_chromium(), site) as page:
            page.expose_function("resizeInPillow", lambda *given: _resize(site, *given))
            page.add_script_tag(type="importmap", content=json.dumps(IMPORTS))
            call("load", {"wasm": self.wasm, "threads": self.threads}, DoesNotLoad)
            yield run


def card_code(example: Example, repo: str | None) -> str:
    """The module that the gate ran, and a call with its first input."""
    module = _module(example, repo or "path/to/this/folder", is_local=not repo)
    return f"{module}console.log(await run({', '.join(map(_in_js, example.arguments))}));"


def _module(example: Example, place: str, *, is_local: bool) -> str:
    loader = PackageLoader(__package__, "examples")
    templates = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True)
    templates.filters["js"] = _in_js
    return templates.get_template("example.js.jinja").render(example=example, place=place, is_local=is_local)


def _in_js(value: object) -> str:
    """A backtick could end the card's block of code, and a comment its marked part."""
    return json.dumps(value, ensure_ascii=False).replace("`", "\\u0060").replace("<!--", "\\u003c!--")


def _reply(run: Run, call: Call, vector: RawVector) -> Reply | None:
    files: Site = {}
    if (arguments := _arguments(call, vector, files)) is None:
        return None

    def compare(as_pillow: bool) -> Difference:
        answer = as_json(call.read(run(arguments, files, as_pillow)))
        return difference(call.compared(vector.expected), call.compared(answer))

    with tolerated(f"Answering {vector.what} in transformers.js", but=(DoesNotLoad,)) as outcome:
        found = compare(as_pillow=False)
        return Reply(found, compare(as_pillow=True) if call.file == PHOTO and not vector.awkward else found)
    wrong = Difference(same=False, error=None)
    return Reply(wrong, wrong, failure=outcome.cause)


def _resize(site: Site, shape: list[int], size: list[int], resample: int) -> None:
    sent = site["pixels"]
    assert isinstance(sent, bytes)
    pixels = np.frombuffer(sent, np.uint8).reshape(shape if shape[2] > 1 else shape[:2])
    site["pixels"] = Image.fromarray(pixels).resize((size[0], size[1]), resample).tobytes()


def _arguments(call: Call, vector: RawVector, files: Site) -> list[Any] | None:
    """The input's file is put into `files`, and named in its place."""

    def named(value: Any) -> Any:
        if isinstance(value, bytes) and call.file:
            files[call.file] = value
            return call.file
        if isinstance(value, dict):
            return {key: named(item) for key, item in value.items()}
        return list(map(named, value)) if isinstance(value, list) else value

    return call.arguments(named(vector.given), vector.options)


def _with_arrays(value: dict[str, Any]) -> Any:
    """JavaScript writes a whole float as an integer, and NaN as null."""
    if value.keys() == {"shape", "values"}:
        return np.array(value["values"], float).reshape(value["shape"])
    return value | {"score": float(value["score"])} if isinstance(value.get("score"), int) else value
