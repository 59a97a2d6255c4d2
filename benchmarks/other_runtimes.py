"""MiniLM's int8 file for the web against Xenova's, and for OpenVINO against NNCF's default.

The files may be built on a busy machine. They are kept, so a second run on a quiet machine only times them.
"""

import os
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
from measuring import parse_arguments
from one_page import timed_on_one_page
from peer_files import nncf_file, published_files
from turns import seconds_in_turns, shapes

from onnxship.compare.adapter import Adapter
from onnxship.core.machine import describe_machine
from onnxship.gate import wording
from onnxship.gate.budget import Budget
from onnxship.gate.judge import judge
from onnxship.release.tables import describe_recipe
from onnxship.settings.records import RuntimeSettings
from support.steps import Steps

MINILM, ROWS = "sentence-transformers/all-MiniLM-L6-v2", 200
SEEDS, ROUNDS = range(3), 60
MACHINE = describe_machine(None)


def xenova(steps, folder, work):
    ((name, file),) = published_files("Xenova/all-MiniLM-L6-v2").items()
    ours, output = ir.load(steps.optimized.plain("model")), "sentence_embedding"
    return name, file, Adapter.between(ir.load(file), file, ours, folder / "pooling.onnx", output)


def nncf(steps, folder, work):
    return "NNCF int8", nncf_file(steps, folder, work), None


PEERS = {"web": xenova, "openvino": nncf}


def build(target, seed, data, folder, work):
    """Keep the peer's file and the search's, what the gate says of each in the runtime, and the inputs."""
    steps = Steps.of(MINILM, target=target, data=data, max_samples=ROWS, seed=seed)
    shutil.copytree(steps.candidates.folder / "onnx", folder, dirs_exist_ok=True)
    (int8,), runner = steps.candidates.candidates, RuntimeSettings.of(steps.settings).first_runner
    cases, kind = steps.exported.cases("model"), steps.exported.pipeline.measures["model"]
    files = {}
    for name, file, adapter in (
        PEERS[target](steps, folder, work),
        (describe_recipe(int8.recipe), folder / Path(int8.file).name, None),
    ):
        model = adapter.completing(runner.open(file), 1) if adapter else runner.open(file)
        found = judge(model, cases, kind, Budget(kind.limits, {}))
        files[file] = f"{name}: {wording.measured(found.figures[0])}, {found.reason or 'within the budget'}"
    (folder / "built.pickle").write_bytes(pickle.dumps((runner, files, shapes(steps, lengths=[128]))))


def timed_here(runner, files, shapes, rounds):
    """The seconds for each shape, round and file."""
    models = [runner.open(file) for file in files]
    return np.stack([seconds_in_turns(models, batches, rounds) for batches in shapes])


def report(target, folders):
    speeds, timed = [], timed_on_one_page if target == "web" else timed_here
    for folder in folders:
        runner, files, inputs = pickle.loads((folder / "built.pickle").read_bytes())
        seconds = timed(replace(runner, threads=MACHINE.threads), list(files), list(inputs.values()), ROUNDS)
        speeds.append(np.median(seconds[..., 0] / seconds[..., 1], axis=1))
        print(f"\nSeed {folder.name}: {speeds[-1].round(2)}", *files.values(), sep="\n", flush=True)
    medians = (f"{shape} {speed:.2f}" for shape, speed in zip(inputs, np.median(speeds, axis=0), strict=True))
    print(f"\nOurs over the peer's, on {runner.describe().version}: {', '.join(medians)}")


def main():
    arguments = parse_arguments(__doc__, PEERS, keeps_files=True)
    os.environ["ONNXSHIP_HOME"] = str(arguments.work / "home")
    folders = {
        it: [arguments.work / "runtimes" / it / str(seed) for seed in SEEDS] for it in arguments.models
    }
    for target, own in folders.items():
        for seed, folder in zip(SEEDS, own, strict=True):
            if not (folder / "built.pickle").exists():
                build(target, seed, arguments.data / "stsb/test.jsonl", folder, arguments.work)
    if arguments.build_only:
        return
    print(f"{MACHINE.cpu} ({', '.join(MACHINE.features)}), {MACHINE.threads} threads")
    for target, own in folders.items():
        report(target, own)


if __name__ == "__main__":
    main()
