"""What the benchmarks share: timing whole commands, the peers' environments and a Prefect server."""

import argparse
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

for switch in (
    "ORT_DISABLE_TELEMETRY",
    "DO_NOT_TRACK",
    "HF_HUB_DISABLE_TELEMETRY",
    "OPENVINO_TELEMETRY_OPTOUT",
    "OLIVE_DISABLE_TELEMETRY",
):
    os.environ[switch] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

import psutil  # noqa: E402
from huggingface_hub import snapshot_download  # noqa: E402

from onnxship.core.integrity import read_manifest  # noqa: E402
from onnxship.core.machine import thread_count  # noqa: E402
from support.prefect_server import running_server  # noqa: E402

THREADS = thread_count(None)
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SHARED = ["torch==2.13.0", "onnxruntime==1.32.0"]
OPTIMUM = ["optimum-onnx[onnxruntime]==0.1.0", *SHARED]


def parse_arguments(description, models, keeps_files=False, seeds=0, with_earlier=False):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of evaluation sets; see docs/development.md")
    parser.add_argument("--models", nargs="+", choices=models, default=list(models))
    parser.add_argument(
        "--work",
        type=lambda path: Path(path).resolve(),
        default=ROOT / "build",
        help="for environments and files",
    )
    if keeps_files:
        parser.add_argument("--build-only", action="store_true", help="leave the timing to a second run")
    if seeds:
        parser.add_argument("--seeds", nargs="+", type=int, default=range(seeds))
    if with_earlier:
        parser.add_argument("--earlier", type=Path, help="the Python of an environment with another onnxship")
    return parser.parse_args()


def print_row(*cells):
    print(f"| {' | '.join(it if isinstance(it, str) else f'{it:.2f}' for it in cells)} |", flush=True)


def thirds(data, rows, folder):
    """Three files, each with the first `rows` of one third of `data`, in a folder of its own."""
    lines = [json.loads(line) for line in data.read_text().splitlines()]
    for line, column in product(lines, ("image", "audio")):
        if column in line:
            line[column] = str(data.resolve().parent / line[column])
    for third in range(3):
        (path := folder / str(third) / "rows.jsonl").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(map(json.dumps, lines[third * len(lines) // 3 :][:rows])))
        yield path


def measure(*command):
    """Seconds, the peak of resident memory in all its processes together, and what it printed."""
    started, peak = time.monotonic(), 0
    with (
        TemporaryDirectory() as scratch,
        Path(scratch, "out").open("w+") as out,
        Path(scratch, "errors").open("w") as errors,
    ):
        process = psutil.Popen(list(map(str, command)), stdout=out, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                members = (process, *process.children(recursive=True))
                status = "".join(Path(f"/proc/{member.pid}/status").read_text() for member in members)
                now, peaks = (re.findall(rf"{field}:\s*(\d+)", status) for field in ("VmRSS", "VmHWM"))
                peak = max(peak, 1024 * sum(map(int, now)), *(1024 * int(own) for own in peaks))
            time.sleep(0.25)
        seconds = time.monotonic() - started
        out.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed: {Path(errors.name).read_text()[-2000:]}")
        return seconds, peak, out.read()


def ship(source, out, python=sys.executable, **options):
    """Run the command into a fresh `out`. Gives the manifest, and the seconds of the whole run."""
    shutil.rmtree(out, ignore_errors=True)
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
    seconds = measure(python, "-m", "onnxship", "run", source, "--out", out, *flags)[0]
    return read_manifest(out), seconds


def kept(path, make):
    """`make()`, or what it gave in an earlier run."""
    if not path.exists():
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def earlier_release(python, source, folder, **options):
    """The release that another onnxship makes with these options. It is built once."""
    if not (out := folder / "earlier").exists():
        with prefect_server():
            ship(source, out, python, **options)
    return out


def installed(environment, requirements, program):
    """The path of `program` in an environment of its own, which is made if it is missing."""
    path = environment / "bin" / program
    if not path.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "--quiet", *requirements], check=True)
    return path


def optimum_cli(environment):
    return installed(environment, OPTIMUM, "optimum-cli")


def optimum_export(cli, checkpoint, task, folder):
    return measure(
        cli,
        "export",
        "onnx",
        "-m",
        checkpoint,
        "--task",
        task,
        "--library-name",
        "transformers",
        folder / "fp32",
    )


def optimum_quantize(cli, folder, name, *flags):
    return measure(
        cli, "onnxruntime", "quantize", "--onnx_model", folder / "fp32", "--avx2", *flags, "-o", folder / name
    )


def optimum_export_and_quantize(cli, checkpoint, scratch, task="text-classification"):
    """Seconds and peak memory."""
    export, quantize = optimum_export(cli, checkpoint, task, scratch), optimum_quantize(cli, scratch, "int8")
    return export[0] + quantize[0], max(export[1], quantize[1])


def download(model):
    patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns=["onnx/*", "coreml/*"]))


@contextmanager
def prefect_server():
    """The server in PREFECT_API_URL, or else one of our own."""
    if "PREFECT_API_URL" in os.environ:
        yield
        return
    with TemporaryDirectory() as home, running_server(Path(home)) as server:
        os.environ["PREFECT_API_URL"] = server.url
        yield
        del os.environ["PREFECT_API_URL"]
