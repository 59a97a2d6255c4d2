"""What a night costs when nothing changed.

An unchanged DistilBERT takes turns with Optimum's export plus quantize. Then 5 and 50 unchanged tiny models
take turns. Each is a whole `onnxship nightly` process against a running Prefect server, and each model is
compared with its repo on the Hub stand-in, so the real Hub's latency is left out.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import measuring
import pytest
from huggingface_hub.utils import disable_progress_bars

from support import checkpoints
from support.hub import HubStandIn
from support.nights import command, night, write_catalog

FEW, MANY = 5, 50


def nightly(catalog, expected):
    seconds, _, printed = measuring.measure(*command("nightly", "--catalog", catalog, "--json"))
    if {outcome["status"] for outcome in json.loads(printed)} != {expected}:
        sys.exit(f"Not every model was {expected}: {printed}")
    return seconds


def modules_imported(catalog, logs):
    """By all the children of a night. Each writes its imports to its log."""
    shutil.rmtree(logs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPROFILEIMPORTTIME", "1")
        nightly(catalog, "unchanged")
    text = "".join(log.read_text() for log in logs.iterdir())
    return set(re.findall(r"^import time:.*\| +(\w+)", text, re.MULTILINE))


def tiny_catalogs(work):
    for number in range(MANY):
        source = work / f"checkpoints/model-{number}"
        if not source.exists():
            shutil.copytree(source.with_name("model-0"), source) if number else checkpoints.classifier(source)
        night(source, out=work / f"releases/model-{number}", push=f"acme/model-{number}", variants="fp32")
    for count in (FEW, MANY):
        (work / str(count)).mkdir(exist_ok=True)
        models = {f"model-{number}": work / f"checkpoints/model-{number}" for number in range(count)}
        yield write_catalog(work / str(count), models, out="../releases/{model}", push="acme/{model}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    build = measuring.ROOT / "build"
    parser.add_argument("--optimum", type=Path, default=build / "optimum", help="Optimum's environment")
    parser.add_argument("--work", type=Path, default=build / "unchanged", help="kept, to build only once")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    cli, checkpoint = measuring.optimum_cli(arguments.optimum), measuring.download(measuring.DISTILBERT)
    (work := arguments.work.resolve()).mkdir(parents=True, exist_ok=True)
    os.environ["ONNXSHIP_HOME"] = str(work / "home")

    with measuring.prefect_server(), HubStandIn() as hub, pytest.MonkeyPatch.context() as patch:
        hub.connect(patch, work / "hub")
        disable_progress_bars()
        distilbert = write_catalog(work, {"sst2": checkpoint}, push="acme/sst2", variants=None, threads=None)
        nightly(distilbert, "rebuilt")
        few, many = tiny_catalogs(work)

        modules = modules_imported(distilbert, work / "home/logs")
        assert {"prefect", "huggingface_hub"} <= modules, "the imports were not recorded"
        print(f"An unchanged night imports torch: {'yes' if 'torch' in modules else 'no'}")
        rounds = []
        for _ in range(arguments.rounds):
            with TemporaryDirectory() as scratch:
                optimum, _ = measuring.optimum_export_and_quantize(cli, checkpoint, Path(scratch))
            ours, five, fifty = (nightly(catalog, "unchanged") for catalog in (distilbert, few, many))
            print(f"  Optimum {optimum:.1f} s, ours {ours:.1f} s; {FEW}: {five:.1f} s, {MANY}: {fifty:.1f} s")
            rounds.append((ours / optimum, fifty / five))
    if rounds:
        share, growth = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"Median of {len(rounds)}: {share:.2f} of Optimum's time; {MANY} cost {growth:.1f} times {FEW}")


if __name__ == "__main__":
    main()
