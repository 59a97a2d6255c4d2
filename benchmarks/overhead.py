"""What a run costs beside Optimum's export plus quantize, in time and in peak memory.

Both start from the same local checkpoint and an empty store, and take turns. Ours runs against the
Prefect server in PREFECT_API_URL, or else against one that this script starts.
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import (
    DISTILBERT,
    ROOT,
    download,
    measure,
    optimum_cli,
    optimum_export_and_quantize,
    prefect_server,
)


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
    cli, checkpoint = optimum_cli(arguments.optimum), download(DISTILBERT)

    rounds = []
    with prefect_server():
        for _ in range(arguments.rounds):
            with TemporaryDirectory() as scratch:
                theirs = optimum_export_and_quantize(cli, checkpoint, Path(scratch))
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
