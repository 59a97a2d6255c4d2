"""What a first run takes, and what the runs after it take: the loop in which people ship a model.

Each round starts from a local checkpoint and an empty store, with a seed of its own. The runs use the Prefect
server in PREFECT_API_URL, or else one that this script starts.
"""

import argparse
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from measuring import DISTILBERT, download, measure, prefect_server
from safetensors.numpy import load_file, save_file

from onnxship.core.machine import describe_machine

FIRST = "first run"


@dataclass(frozen=True)
class Model:
    repo: str
    data: str
    rows: int
    looser_budget: str


MODELS = {
    "distilbert": Model(DISTILBERT, "sst2/dev.jsonl", 290, "agreement=0.975"),
    "wav2vec2": Model("facebook/wav2vec2-base-960h", "speech/librispeech.jsonl", 104, "word_error=0.031"),
}


def write_rows(source, rows, path):
    lines = [json.loads(line) for line in source.read_text().splitlines()][rows]
    for line in (line for line in lines if "audio" in line):
        line["audio"] = str(source.resolve().parent / line["audio"])
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def retrained(checkpoint, folder):
    """A copy whose weights have each moved by about 1%."""
    shutil.copytree(checkpoint, folder)
    generator, weights = np.random.default_rng(0), load_file(folder / "model.safetensors")
    for weight in (weight for weight in weights.values() if weight.dtype.kind == "f"):
        weight *= 1 + 0.01 * generator.standard_normal(weight.shape, np.float32)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def speeds(manifest):
    """Each released file's speed over the fp32 file's, by its recipe."""
    timed = [it for graph in manifest.get("graphs", [])[:1] for it in graph["variants"] if it["timing"]]
    plain = timed and timed[0]["timing"]["p50_ms"]
    return {it["recipe"]["name"]: round(plain / it["timing"]["p50_ms"], 2) for it in timed if it["recipe"]}


def one_round(model, arguments, seed, scratch):
    """Gives the seconds of each run."""
    checkpoint, source = download(model.repo), arguments.data / model.data
    data = write_rows(source, slice(model.rows), scratch / "rows.jsonl")
    seconds = {}

    def run(name, *options, weights=checkpoint, rows=data, python=sys.executable):
        if name != FIRST and arguments.runs and name not in arguments.runs:
            return None
        home = scratch / ("home" if python == sys.executable else "earlier home")
        os.environ["ONNXSHIP_HOME"] = str(home)
        usual = ["--data", rows, "--seed", seed, "--out", scratch / name, "--json"]
        seconds[name], _, printed = measure(python, "-m", "onnxship", "run", weights, *usual, *options)
        manifest = json.loads(printed).get("manifest", {})
        steps = {step: it["seconds"] for step, it in manifest.get("durations", {}).items()}
        print(f"{name}: {seconds[name]:.1f} s, {speeds(manifest)} {steps}", flush=True)
        return manifest

    def traces():
        return {path: path.stat().st_ino for path in scratch.glob("home/store/trace/*/graphs/*")}

    if arguments.earlier:
        run("earlier", python=arguments.earlier)
    run("dry run", "--dry-run")
    first, traced = run(FIRST), traces()
    if again := run("changed budget", "--budget", model.looser_budget):
        print(
            "  The same file:", again["files"][again["recommended"]] == first["files"][first["recommended"]]
        )
    if run("new data", rows=write_rows(source, slice(1, model.rows + 1), scratch / "other.jsonl")):
        print("  Traced nothing:", bool(traced) and traces() == traced)
    weights = retrained(checkpoint, scratch / "weights")
    if again := run("retrained", "--recipe", scratch / FIRST, weights=weights):
        recipes = [it["recipe"] for graph in again["graphs"] for it in graph["variants"] if it["recipe"]]
        print("  Searched nothing:", bool(recipes) and not any(recipe["search"] for recipe in recipes))
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation sets; see docs/development.md")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--earlier", help="the Python of an environment with another onnxship, to run beside")
    parser.add_argument("--runs", nargs="+", help="only these, beside the first run")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="one round for each")
    arguments = parser.parse_args()
    print(describe_machine(None))
    with prefect_server():
        for model in map(MODELS.get, arguments.models):
            rounds = []
            for seed in arguments.seeds:
                with TemporaryDirectory() as scratch:
                    rounds.append(one_round(model, arguments, seed, Path(scratch)))
            print(f"\n{model.repo}\n\n| Run | Seconds | Of the first run | Range |\n{'| --- ' * 4}|")
            for name in rounds[0]:
                shares = [own[name] / own[FIRST] for own in rounds]
                cells = f"{median(own[name] for own in rounds):.1f} | {median(shares):.0%}"
                print(f"| {name} | {cells} | {min(shares):.0%} to {max(shares):.0%} |", flush=True)


if __name__ == "__main__":
    main()
