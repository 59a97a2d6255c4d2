"""Decoding speed and faithfulness of our files against Optimum's, through one and the same loop.

Prints the tables of docs/performance.md. Run it on a quiet machine.
"""

import os
import time

import numpy as np
from measuring import (
    download,
    optimum_cli,
    optimum_export,
    optimum_quantize,
    parse_arguments,
    prefect_server,
    ship,
)
from peer_files import OPTIMUM_FP32

from onnxship.core.machine import describe_machine
from onnxship.core.tensors import PAST, PRESENT
from onnxship.gate import wording
from onnxship.gate.budget import Budget
from onnxship.gate.cases import read_case
from onnxship.gate.judge import judge
from onnxship.pipelines.pipeline import FIRST_TOKEN_SECONDS
from onnxship.release.tables import describe_recipe
from onnxship.runtimes.onnx_runtime import Session
from support.evaluation import GENERATING
from support.steps import Steps

ROUNDS = 25
MACHINE = describe_machine(None)
OPTIMUM_INT8 = {"Optimum int8": ("tensor", []), "Optimum `--per_channel`": ("int8", ["--per_channel"])}


def session(path):
    """Optimum's merged decoders are told whether there is a past, and then take one token at a time."""
    run = Session(path, MACHINE.threads)
    if "use_cache_branch" not in run.inputs:
        return run

    def has_past(inputs):
        return inputs[f"{PAST}.0.decoder.key"].size > 0

    def step(inputs):
        return run({**inputs, "use_cache_branch": np.array([has_past(inputs)])})

    def steps(inputs):
        if inputs["input_ids"].shape[1] == 1 or not has_past(inputs):
            return step(inputs)
        inputs, logits = dict(inputs), []
        for tokens in inputs["input_ids"].T:
            outputs = step(inputs | {"input_ids": tokens[:, None]})
            inputs |= {name.replace(PRESENT, PAST): outputs[name] for name in outputs if ".decoder." in name}
            logits.append(outputs["logits"])
        return outputs | {"logits": np.concatenate(logits, axis=1)}

    return steps


def optimum_files(checkpoint, task, graphs, folder, environment):
    """They are built once, and kept."""
    cli = optimum_cli(environment)
    if not (folder / "fp32").exists():
        optimum_export(cli, checkpoint, f"{task}-with-past", folder)
        for path in folder.glob("fp32/*.onnx"):
            if path.stem not in graphs:
                path.unlink()
    files = {OPTIMUM_FP32: {graph: folder / f"fp32/{graph}.onnx" for graph in graphs}}
    for name, (subfolder, flags) in OPTIMUM_INT8.items():
        if not (folder / subfolder).exists():
            optimum_quantize(cli, folder, subfolder, *flags)
        files[name] = {graph: folder / subfolder / f"{graph}_quantized.onnx" for graph in graphs}
    return files


def our_files(manifest, out):
    """Each released variant of the decoder, with the encoder that it was checked behind."""
    files = {}
    for verdict in (verdict for verdict in manifest.graphs[-1].variants if verdict.released):
        encoder = {manifest.graphs[0].name: out / verdict.after} if verdict.after else {}
        together = [file for file in (verdict.after, verdict.file) if file]
        mark = ", recommended" if together == manifest.recommended_files else ""
        files[f"onnxship {verdict.variant}{mark}"] = encoder | {verdict.graph: out / verdict.file}
    return files


def time_in_turns(models, inputs):
    """Each model's speed over Optimum's fp32, to the first token and after it: the median of the rounds'."""
    seconds = {name: [] for name in models}
    for _ in range(1 + ROUNDS):
        for name, model in models.items():
            started = time.perf_counter()
            first = model(inputs)[FIRST_TOKEN_SECONDS]
            seconds[name].append((first, time.perf_counter() - started - first))
    return {
        name: np.median(np.divide(seconds[OPTIMUM_FP32], own)[1:], axis=0) for name, own in seconds.items()
    }


def compare(files, steps):
    decoder, pipeline = steps.exported.graphs[-1].name, steps.exported.open_pipeline()
    cases, measure = steps.exported.cases(decoder), pipeline.measures[decoder]
    sessions = {name: {graph: session(path) for graph, path in own.items()} for name, own in files.items()}
    timed = {name: pipeline.timed(decoder, own[decoder], own.get) for name, own in sessions.items()}
    speeds = time_in_turns(timed, read_case(cases.paths("typical")[0]).inputs)
    print("\n| Files | Decoding | First token | MB | Against PyTorch |\n| --- | --- | --- | --- | --- |")
    for name, own in sessions.items():
        size, quality = sum(path.stat().st_size for path in files[name].values()) / 1e6, ""
        if "fp32" not in name:
            finding = judge(
                pipeline.answering(decoder, own[decoder], own.get), cases, measure, Budget(measure.limits, {})
            )
            shown = [figure for figure in finding.figures if figure.interval]
            quality = (
                "; ".join(f"{figure.name} {wording.measured(figure)}" for figure in shown) or finding.reason
            )
        first, later = speeds[name]
        print(f"| {name} | {later:.2f} | {first:.2f} | {size:.0f} | {quality} |", flush=True)


def main():
    arguments = parse_arguments(__doc__, GENERATING)
    work = arguments.work
    os.environ["ONNXSHIP_HOME"] = str(work / "generation/home")
    print(f"{MACHINE.cpu} ({', '.join(MACHINE.features)}), {MACHINE.threads} threads")
    with prefect_server():
        for name in arguments.models:
            model, folder = GENERATING[name], work / "generation" / name
            folder.mkdir(parents=True, exist_ok=True)
            options = model.options(arguments.data, folder)
            manifest, seconds = ship(model.repo, folder / "release", **options)
            print(f"\n### {model.repo}\n\nThe run took {seconds:.0f} s.")
            for verdict in (verdict for verdict in manifest.verdicts if verdict.recipe):
                print(f"{verdict.file}: {describe_recipe(verdict.recipe)} {verdict.reason or ''}")
            graphs = [graph.name for graph in manifest.graphs]
            theirs = optimum_files(download(model.repo), manifest.task, graphs, folder, work / "optimum")
            compare(theirs | our_files(manifest, folder / "release"), Steps.of(model.repo, **options))


if __name__ == "__main__":
    main()
