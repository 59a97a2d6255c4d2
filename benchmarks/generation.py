"""Decoding speed and faithfulness of our files against Optimum's, through one and the same loop.

Prints a table of docs/performance.md. Run it on a quiet machine.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from measuring import ROOT, download, optimum_cli, optimum_export, optimum_quantize

from onnxship.custom.live import LiveCode
from onnxship.gate import wording
from onnxship.gate.budget import Budget
from onnxship.gate.cases import read_case
from onnxship.gate.harness import Harness
from onnxship.gate.judge import judge
from onnxship.generation.script import FIRST_TOKEN_SECONDS, Generator
from onnxship.machine import thread_count
from onnxship.runtime import Session
from support.evaluation import GENERATING, rows_file
from support.steps import Steps

ROUNDS = 9


def session(path):
    """Optimum's merged decoders are told whether there is a past."""
    run = Session(path, thread_count(None))

    def told(inputs):
        past = next((array for name, array in inputs.items() if name.startswith("past")), np.empty(0))
        return run({**inputs, "use_cache_branch": np.array([past.size > 0])})

    return told


def optimum_files(checkpoint, task, graphs, folder, environment):
    cli = optimum_cli(environment)
    if not (folder / "int8").exists():
        optimum_export(cli, checkpoint, f"{task}-with-past", folder)
        for path in folder.glob("fp32/*.onnx"):
            if path.stem not in graphs:
                path.unlink()
        optimum_quantize(cli, folder, "int8", "--per_channel")
    return {
        "Optimum fp32": {name: folder / f"fp32/{name}.onnx" for name in graphs},
        "Optimum int8 --per_channel": {name: folder / f"int8/{name}_quantized.onnx" for name in graphs},
    }


def our_files(steps):
    files = {}
    for verdict in steps.verified.verdicts:
        print(f"{verdict.file}: {verdict.reason or 'passed'}, {verdict.recipe and verdict.recipe.name}")
        if verdict.passed:
            files.setdefault(f"onnxship {verdict.variant}", {})[verdict.graph] = (
                steps.verified.folder / verdict.file
            )
    return {name: own for name, own in files.items() if len(own) == len(steps.exported.graphs)}


def compare(files, steps):
    graph = steps.exported.graphs[-1]
    harness = Harness.of(graph, steps.exported, LiveCode(steps.exported, steps.settings), session)
    models = {
        name: Generator(graph.decoding, lambda key, own=own: session(own[key])) for name, own in files.items()
    }
    inputs, seconds = read_case(harness.cases.paths("typical")[0]).inputs, {name: [] for name in models}
    for _ in range(1 + ROUNDS):
        for name, model in models.items():
            started = time.perf_counter()
            first = model.timed(inputs)[FIRST_TOKEN_SECONDS]
            seconds[name].append((first, time.perf_counter() - started - first))
    print("\n| Files | Decoding | First token | Size | Against PyTorch |\n| --- | --- | --- | --- | --- |")
    for name, model in models.items():
        first, later = np.median(np.divide(seconds["Optimum fp32"], seconds[name])[1:], axis=0)
        size, quality = sum(path.stat().st_size for path in files[name].values()) / 1e6, ""
        if "fp32" not in name:
            finding = judge(model.answer, harness.cases, harness.measure, Budget(harness.measure.limits, {}))
            quality = (
                f"{finding.figures[0].name} {wording.measured(finding.figures[0])}"
                if finding.figures
                else finding.reason
            )
        print(f"| {name} | {later:.2f} | {first:.2f} | {size:.0f} MB | {quality} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of evaluation sets; see docs/development.md")
    parser.add_argument("--models", nargs="+", choices=GENERATING, default=list(GENERATING))
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--work", type=Path, default=ROOT / "build", help="for environments and files")
    arguments = parser.parse_args()
    for name in arguments.models:
        (model, rows), folder = GENERATING[name], arguments.work.resolve() / "generation" / name
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["ONNXSHIP_HOME"] = str(folder / "home")
        print(f"\n### {model}\n")
        steps = Steps.of(
            download(model), data=rows_file(arguments.data, rows, folder), max_samples=arguments.rows
        )
        graphs = [graph.name for graph in steps.exported.graphs]
        theirs = optimum_files(
            download(model), steps.checkpoint.task, graphs, folder, arguments.work.resolve() / "optimum"
        )
        compare(theirs | our_files(steps), steps)


if __name__ == "__main__":
    main()
