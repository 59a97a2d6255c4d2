"""What a whole default run on DistilBERT costs beside Optimum's export plus quantize, on three slices.

Both start from the same local checkpoint and an empty store, and take turns. Ours runs against the
Prefect server in PREFECT_API_URL, or else against one that this script starts.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from measuring import (
    DISTILBERT,
    ROOT,
    download,
    measure,
    optimum_cli,
    optimum_export_and_quantize,
    prefect_server,
    thirds,
)

from onnxship.core.machine import describe_machine

ROWS = 290


def costs(cli, checkpoint, data):
    """In seconds, but for the ratios."""
    scratch = data.parent
    their_seconds, their_peak = optimum_export_and_quantize(cli, checkpoint, scratch)
    os.environ["ONNXSHIP_HOME"] = str(scratch / "home")
    options = ["--data", data, "--out", scratch / "release", "--json"]
    seconds, peak, printed = measure(sys.executable, "-m", "onnxship", "run", checkpoint, *options)
    steps = json.loads(printed)["manifest"]["durations"]
    in_models = sum(step["in_models"] for step in steps.values())
    return {
        "Optimum": their_seconds,
        "onnxship": seconds,
        **{name: step["seconds"] for name, step in steps.items()},
        **{f"{name}, running samples": step["in_models"] for name, step in steps.items()},
        "between the steps": seconds - sum(step["seconds"] for step in steps.values()),
        "ratio of the times": seconds / their_seconds,
        "ratio without running samples": (seconds - in_models) / their_seconds,
        "ratio of the peaks in memory": peak / their_peak,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a JSON Lines file of sentences, such as SST-2's dev set")
    parser.add_argument("--optimum", type=Path, default=ROOT / "build/optimum", help="Optimum's environment")
    arguments = parser.parse_args()
    cli, checkpoint = optimum_cli(arguments.optimum), download(DISTILBERT)
    with prefect_server(), TemporaryDirectory() as scratch:
        runs = [costs(cli, checkpoint, data) for data in thirds(arguments.data, ROWS, Path(scratch))]
    print(describe_machine(None))
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(f"{name}: {median(values):.2f} [{min(values):.2f}, {max(values):.2f}]")


if __name__ == "__main__":
    main()
