"""What a run costs beside Optimum's export plus quantize, in time and in peak memory.

Both start from the same local checkpoint and an empty store, and take turns. Ours runs against the
Prefect server in PREFECT_API_URL, or else against one that this script starts.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

for switch in ("ORT_DISABLE_TELEMETRY", "DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ[switch] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

import psutil  # noqa: E402
from huggingface_hub import snapshot_download  # noqa: E402

from support.prefect_server import running_server  # noqa: E402

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
OPTIMUM = ["optimum-onnx[onnxruntime]==0.1.0", "torch==2.13.0", "onnxruntime==1.32.0"]


def measure(*command):
    """Seconds, the highest peak of any process in its tree, and what it printed."""
    started, peak = time.monotonic(), 0
    with TemporaryDirectory() as scratch, Path(scratch, "out").open("w+") as out:
        process = psutil.Popen(list(map(str, command)), stdout=out, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                for member in (process, *process.children(recursive=True)):
                    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{member.pid}/status").read_text())
                    peak = max(peak, int(found[1]) * 1024 if found else 0)
            time.sleep(0.25)
        seconds = time.monotonic() - started
        out.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed: {out.read()}")
        return seconds, peak, out.read()


def optimum(cli, checkpoint, scratch):
    export = measure(
        cli, "export", "onnx", "-m", checkpoint, "--task", "text-classification", scratch / "fp32"
    )
    quantize = measure(
        cli, "onnxruntime", "quantize", "--onnx_model", scratch / "fp32", "--avx2", "-o", scratch / "q"
    )
    return export[0] + quantize[0], max(export[1], quantize[1])


def onnxship(checkpoint, data, scratch):
    os.environ["ONNXSHIP_HOME"] = str(scratch / "home")
    options = ["--data", data, "--variants", "fp32,int8", "--out", scratch / "release", "--json"]
    seconds, peak, printed = measure(sys.executable, "-m", "onnxship", "run", checkpoint, *options)
    durations = json.loads(printed)["manifest"]["durations"]
    in_models = sum(step["in_models"] for step in durations.values())
    print(f"  onnxship took {seconds:.0f} s, {in_models:.0f} s of it in models: {durations}")
    return seconds - in_models, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a JSON Lines file of sentences, such as SST-2's dev set")
    parser.add_argument("--optimum", type=Path, default=ROOT / "build/optimum", help="Optimum's environment")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    cli = arguments.optimum / "bin/optimum-cli"
    if not cli.exists():
        subprocess.run([sys.executable, "-m", "venv", arguments.optimum], check=True)
        subprocess.run([arguments.optimum / "bin/pip", "install", *OPTIMUM], check=True)
    checkpoint = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])

    rounds = []
    with ExitStack() as stack:
        if "PREFECT_API_URL" not in os.environ:
            home = Path(stack.enter_context(TemporaryDirectory()))
            os.environ["PREFECT_API_URL"] = stack.enter_context(running_server(home)).url
        for _ in range(arguments.rounds):
            with TemporaryDirectory() as scratch:
                theirs = optimum(cli, checkpoint, Path(scratch))
                ours = onnxship(checkpoint, arguments.data, Path(scratch))
            rounds.append((ours[0] / theirs[0], ours[1] / theirs[1]))
            print(
                f"  Optimum {theirs[0]:.1f} s, {theirs[1] / 1e6:.0f} MB; "
                f"ours {ours[0]:.1f} s, {ours[1] / 1e6:.0f} MB"
            )
    seconds, memory = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"Median of {len(rounds)}: {seconds:.2f} times Optimum's time, {memory:.2f} times its peak memory")


if __name__ == "__main__":
    main()
