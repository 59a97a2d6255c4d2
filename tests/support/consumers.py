"""The runtimes that users load a release with, each installed into a folder of its own."""

import json
import subprocess
import sys
from pathlib import Path

from onnxship.runtimes.browser.page import find_chromium, open_page

SCRIPTS = Path(__file__).with_name("consumer_scripts")
TRANSFORMERS_JS = {4: "4.3.2", 3: "3.8.1"}
OPTIMUM = ["optimum-onnx[onnxruntime]==0.1.0", "sentence-transformers==5.1.2", "torch==2.13.0"]
FASTEMBED = "fastembed==0.9.1"
SENTENCE_TRANSFORMERS = ["sentence-transformers==6.3.0", "model2vec==0.13.0", "torch==2.13.0"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def old_runtime(folder):
    """A function that checks a release's test vectors on ONNX Runtime 1.17.1, and gives the files."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "onnxruntime==1.17.1", "numpy<2")
    return lambda release: run(folder / "bin/python", SCRIPTS / "vectors.py", release).split()


class TransformersJs:
    """Runs one pipeline of transformers.js on a release, in Chromium."""

    def __init__(self, folder, version):
        package = f"@huggingface/transformers@{TRANSFORMERS_JS[version]}"
        run("npm", "install", "--ignore-scripts", "--no-audit", "--prefix", folder, package)
        self.folder, self.version = folder, version

    def __call__(self, task, release, dtype, given, *, device, loading=None, **options):
        """`given` may be texts, a chat, a sound's samples, or the path of a picture."""
        loading = {"dtype": dtype, "device": device} | (loading or {})
        loading = {name: value for name, value in loading.items() if value}
        request = {
            "task": task,
            "folder": str(release),
            "loading": loading,
            "given": given,
            "options": options,
        }
        pictures = {given.name: given} if isinstance(given, Path) else {}
        return self._in_a_page(release, pictures, request | {"given": given.name if pictures else given})

    def run_card(self, release, code):
        """What the card's example logs. Only the addresses of the library and the release are changed."""
        code = code.replace("path/to/this/folder", "release")
        return self._in_a_page(release, {}, {"code": code})

    def _in_a_page(self, release, site, request):
        modules = self.folder / "node_modules"
        site |= {f"models/release/{path.relative_to(release)}": path for path in release.rglob("*.*")}
        site |= {path.name: path for path in modules.glob("onnxruntime-web/dist/ort-wasm*")}
        site["transformers.js"] = modules / "@huggingface/transformers/dist/transformers.min.js"
        with open_page(find_chromium(), site) as page:
            return page.evaluate((SCRIPTS / "page.js").read_text(), request | {"version": self.version})


def optimum_environment(folder):
    """The `bin` folder of an environment with Optimum and sentence-transformers. They need transformers 4."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-compile", *OPTIMUM)
    return folder / "bin"


def fastembed(folder):
    """A function that gives the vectors of texts, from a release, one of its files, and their size."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-compile", FASTEMBED)
    return lambda *given: json.loads(
        run(folder / "bin/python", SCRIPTS / "fast_embed.py", *given, cwd=folder)
    )


def sentence_transformers(folder):
    """A function that gives one output of a checkpoint for a text, from the library's current version."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-compile", *SENTENCE_TRANSFORMERS)
    return lambda *arguments: json.loads(run(folder / "bin/python", SCRIPTS / "encode.py", *arguments))
