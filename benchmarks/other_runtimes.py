"""MiniLM's int8 file for the web against Xenova's, and for OpenVINO against NNCF's default.

The files may be built on a busy machine. They are kept, so a second run on a quiet machine only times them.
"""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx_ir as ir
from measuring import installed, measure, parse_arguments
from peer_files import published_files

from onnxship.compare.adapter import Adapter
from onnxship.core import clock
from onnxship.core.machine import describe_machine
from onnxship.gate import wording
from onnxship.gate.budget import Budget
from onnxship.gate.cases import read_case
from onnxship.gate.judge import judge
from onnxship.pipelines.base.hub_task import Sample
from onnxship.pipelines.base.text import Text
from onnxship.release.tables import describe_recipe
from onnxship.settings.records import RuntimeSettings
from support.steps import Steps, task_of

MINILM, ROWS, BATCH = "sentence-transformers/all-MiniLM-L6-v2", 200, 16
# One file can be 8% faster in one browser than in the next, so each is opened several times.
OPENINGS, ROUNDS = 9, 5
NNCF = ["nncf==3.4.0", "openvino==2026.5.1"]
MACHINE = describe_machine(None)


def xenova(steps, folder, work):
    ((name, file),) = published_files("Xenova/all-MiniLM-L6-v2").items()
    ours, output = ir.load(steps.optimized.plain("model")), "sentence_embedding"
    return name, file, Adapter.between(ir.load(file), file, ours, folder / "pooling.onnx", output)


def nncf(steps, folder, work):
    """From our fp32 file, calibrated on all of our tuning rows."""
    script, rows = Path(__file__).with_name("nncf_int8.py"), steps.exported.cases("model").paths("tuning")
    python = installed(work / "nncf", NNCF, "ovc").with_name("python")
    measure(python, script, steps.optimized.plain("model"), folder / "nncf.xml", *rows)
    return "NNCF int8", folder / "nncf.xml", None


PEERS = {"web": xenova, "openvino": nncf}


def shapes(steps):
    task = task_of(steps.checkpoint.folder, steps.settings)
    lines = steps.settings.data.read_text().splitlines()[:BATCH]
    texts = [Sample(Text(json.loads(line)["text"]), "") for line in lines]
    return {
        "1 x 128": [read_case(steps.exported.cases("model").paths("typical")[0]).inputs],
        "One sentence": [task.encode([text]).tensors for text in texts[:4]],
        f"{BATCH} sentences": [task.encode(texts).tensors],
    }


def build(target, data, folder, work):
    """Keep the files, what the gate says of each in the target's runtime, and the inputs to time."""
    os.environ["ONNXSHIP_HOME"] = str(work / "home")
    steps = Steps.of(MINILM, target=target, data=data, max_samples=ROWS, variants="fp32,int8")
    shutil.copytree(steps.verified.folder / "onnx", folder, dirs_exist_ok=True)
    runner, int8 = RuntimeSettings.of(steps.settings).first_runner, steps.verdict("int8")
    name, file, adapter = PEERS[target](steps, folder, work)
    peer = adapter.completing(runner.open(file), 1) if adapter else runner.open(file)
    kind = steps.exported.pipeline.measures["model"]
    theirs = judge(peer, steps.exported.cases("model"), kind, Budget(kind.limits, {}))
    files = {
        "onnxship fp32": (folder / "model.onnx", ""),
        name: (file, f"{wording.measured(theirs.figures[0])}: {theirs.reason or 'within the budget'}"),
        "onnxship int8": (
            folder / "model_quantized.onnx",
            f"{wording.measured(int8.figures[0])}: within the budget. {describe_recipe(int8.recipe)}",
        ),
    }
    (folder / "built.pickle").write_bytes(pickle.dumps((runner.key, files, shapes(steps))))


def timed(runner, files, inputs):
    """The seconds for each shape, round and file."""
    models = [runner.open(file) for file in files]
    seconds = np.empty((len(inputs), ROUNDS, len(models)))
    for shape, turn, number in np.ndindex(seconds.shape):
        for _ in range(2):  # The first pays for the caches that the other files have emptied.
            started = clock.model_seconds()
            for batch in inputs[shape]:
                models[number](batch)
            seconds[shape, turn, number] = clock.model_seconds() - started
    return seconds


def report(target, folder, work):
    os.environ["ONNXSHIP_HOME"] = str(work / "home")
    key, files, inputs = pickle.loads((folder / "built.pickle").read_bytes())
    runner = RuntimeSettings.of(Steps.of(MINILM, target=target).settings).runners[key]
    paths = [file for file, _ in files.values()]
    seconds = np.concatenate([timed(runner, paths, list(inputs.values())) for _ in range(OPENINGS)], axis=1)
    print(f"\n### {runner.describe().version}\n\n| File | {' | '.join(inputs)} | Cosine |")
    print("| --- " * (len(inputs) + 2) + "|")
    speeds = np.median(seconds[..., :1] / seconds, axis=1).T
    for (name, (_, fidelity)), own in zip(files.items(), speeds, strict=True):
        print(f"| {name} | {' | '.join(f'{speed:.2f}' for speed in own)} | {fidelity} |")
    ratios = np.median(seconds[..., 1] / seconds[..., 2], axis=1)
    print(f"| Ours over the peer's | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} | |", flush=True)


def main():
    arguments = parse_arguments(__doc__, PEERS)
    folders = {target: arguments.work / "runtimes" / target for target in arguments.models}
    for target, folder in folders.items():
        if not (folder / "built.pickle").exists():
            build(target, arguments.data / "stsb/test.jsonl", folder, arguments.work)
    print(f"{MACHINE.cpu} ({', '.join(MACHINE.features)}), {MACHINE.threads} threads")
    for target, folder in folders.items():
        report(target, folder, arguments.work)


if __name__ == "__main__":
    main()
