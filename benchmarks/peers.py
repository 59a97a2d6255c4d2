"""Our default release against the files of OpenVINO, Optimum, Olive and Xenova, from three slices of data.

The files may be built on a busy machine. They are kept, so a second run on a quiet machine only times them.
"""

import os
import pickle
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir
from measuring import DISTILBERT, parse_arguments, print_row, thirds
from peer_files import nncf_file, olive_files, optimum_files, published_files
from turns import operator_shares, seconds_in_turns, shapes

from onnxship.compare.adapter import Adapter
from onnxship.core.machine import describe_machine
from onnxship.gate import wording
from onnxship.gate.budget import Budget
from onnxship.gate.cases import Cases
from onnxship.gate.judge import FOR_LOSSY_FILES, judge
from onnxship.release.tables import describe_recipe
from onnxship.runtimes.onnx_runtime import OnnxRuntime
from onnxship.runtimes.targets.openvino import OpenVino
from support.steps import Steps

MACHINE = describe_machine(None)
FP32, OURS = "onnxship fp32", "onnxship int8"
# A build on one core gets as much processor time for its search as a default run has on two.
OPENVINO_IN_F32 = partial(OpenVino, in_f32=True)
SEARCH_SECONDS = max(600 / MACHINE.threads, 300)
SECONDS_A_SHAPE, FEWEST_ROUNDS, MOST_ROUNDS = 20, 3, 30


@dataclass(frozen=True)
class Model:
    repo: str
    task: str
    data: str
    rows: int
    """In a slice."""
    is_text: bool = True
    published: str | None = None
    options: dict = field(default_factory=dict)


MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PICTURES = "image-classification", "images/imagenet.jsonl"
MODELS = {
    "distilbert": Model(DISTILBERT, "text-classification", "sst2/dev.jsonl", 290),
    "minilm": Model(
        MINILM, "feature-extraction", "stsb/test.jsonl", 200, published="Xenova/all-MiniLM-L6-v2"
    ),
    "modernbert": Model(
        "answerdotai/ModernBERT-base", "fill-mask", "sst2/dev.jsonl", 130, options={"max_length": 512}
    ),
    "resnet": Model("microsoft/resnet-50", *PICTURES, 160, is_text=False),
    "vit": Model("google/vit-base-patch16-224", *PICTURES, 80, is_text=False),
}


@dataclass
class File:
    name: str
    path: Path
    runtime: type = OnnxRuntime
    adapter: Adapter | None = None
    fidelity: str = ""
    miss: str | None = None
    """Why it is not within the budget."""

    def open(self):
        model = self.runtime(MACHINE.threads).open(self.path)
        return self.adapter.feeding(model) if self.adapter else model


class RowsAlone(Cases):
    def paths(self, *groups):
        return super().paths(*(group for group in groups if group not in FOR_LOSSY_FILES))


def judged(file, steps):
    """By our gate. A file that misses on single rows is spared the batches and the long inputs."""
    cases, measure = steps.exported.cases("model"), steps.exported.pipeline.measures["model"]
    model = file.runtime(MACHINE.threads).open(file.path)
    model = file.adapter.completing(model, 1) if file.adapter else model
    for some in (RowsAlone(cases.folder), cases):
        found = judge(model, some, measure, Budget(measure.limits, {}))
        if found.reason:
            break
    file.fidelity, file.miss = "".join(map(wording.measured, found.figures[:1])), found.reason
    return file


def uncalibrated_files(model, steps, folder, work):
    """The files that no slice has a say in. A tool that fails is reported, and left out."""
    checkpoint, plain = steps.checkpoint.folder, shutil.copy(steps.optimized.plain("model"), folder)
    made = optimum_files(checkpoint, model.task, folder / "optimum", work / "optimum")
    if model.is_text:
        made |= olive_files(checkpoint, model.task, folder / "olive", work / "olive")
    if model.published:
        made |= published_files(model.published)
    files = [File(FP32, Path(plain)), File("OpenVINO fp32", Path(plain), OPENVINO_IN_F32)]
    if OpenVino(MACHINE.threads).rounds_floats:
        files.append(judged(File("OpenVINO default precision", Path(plain), OpenVino), steps))
    output = steps.exported.pipeline.measures["model"].output
    for name, path in made.items():
        if not isinstance(path, Path):
            print(f"{model.repo}, {name}: {path}", flush=True)
            continue
        adapter = Adapter.between(ir.load(path), path, ir.load(plain), folder / f"{name}.rest.onnx", output)
        file = File(name, path, adapter=adapter)
        files.append(file if name.endswith("fp32") else judged(file, steps))
    return files


def build(model, data, work, with_uncalibrated):
    folder = data.parent
    os.environ["ONNXSHIP_HOME"] = str(folder / "home")
    steps = Steps.of(model.repo, data=data, search_seconds=SEARCH_SECONDS, **model.options)
    int8, files = steps.verdict("int8"), []
    if with_uncalibrated:
        files += uncalibrated_files(model, steps, folder, work)
    nncf = nncf_file(steps, folder, work)
    for name, runtime in {"f32": OPENVINO_IN_F32, "default precision": OpenVino}.items():
        files.append(judged(File(f"OpenVINO NNCF int8, {name}", nncf, runtime), steps))
    if int8.released:
        path = Path(shutil.copy(steps.verified.folder / int8.file, folder))
        files.append(File(OURS, path, fidelity=wording.measured(int8.figures[0])))
    (folder / "built.pickle").write_bytes(pickle.dumps((files, shapes(steps), int8)))
    shutil.rmtree(folder / "home")


def speeds_over_fp32(files, batches):
    """The first file is our fp32 one."""
    models = [file.open() for file in files]
    speeds = {}
    for shape, own in batches.items():
        first = seconds_in_turns(models, own, 1)
        rounds = int(np.clip(SECONDS_A_SHAPE / first.sum(), FEWEST_ROUNDS, MOST_ROUNDS))
        seconds = np.concatenate([first, seconds_in_turns(models, own, rounds - 1)])
        speeds[shape] = np.median(seconds[:, :1] / seconds, axis=0)
    return np.stack(list(speeds.values()), axis=1)


def report(model, folders):
    built = [pickle.loads((folder / "built.pickle").read_bytes()) for folder in folders]
    files, batches = [file for own, _, _ in built for file in own], built[0][1]
    speeds = speeds_over_fp32(files, batches)
    print(f"\n### {model.repo}\n")
    print_row("File", *batches, "Within the budget", "Against PyTorch")
    print_row(*["---"] * (len(batches) + 3))
    medians, sound = {}, []
    for name in dict.fromkeys(file.name for file in files):
        own = [file for file in files if file.name == name]
        measured = [speed for file, speed in zip(files, speeds, strict=True) if file.name == name]
        # Where a slice gets no int8 file, its user has the fp32 one.
        measured += [speeds[0]] * (len(folders) - len(own)) * (name == OURS)
        medians[name], passes = np.median(measured, axis=0), sum(not file.miss for file in own)
        sound += [name] * bool(passes)
        print_row(name, *medians[name], f"{passes} of {len(measured)}", "; ".join(it.fidelity for it in own))
    ours = medians.get(OURS, medians[FP32])
    for title, names in (("the fastest peer within the budget", sound), ("the fastest peer", medians)):
        fastest = np.max([medians[name] for name in names if name not in (FP32, OURS)], axis=0)
        print_row(f"Ours over {title}", *ours / fastest, "", "")

    print(*(f"\n{file.name} misses: {file.miss}" for file in files if file.miss), sep="")
    print(*(verdict.reason or describe_recipe(verdict.recipe) for _, _, verdict in built), sep="\n")
    profiled = next((file for file in files if file.name == OURS), files[0])
    for shape, own in batches.items():
        shares = operator_shares(profiled.path, own[0], MACHINE.threads)
        print(f"{shape}:", ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share > 0.01))


def main():
    arguments, folders = parse_arguments(__doc__, MODELS, keeps_files=True), {}
    for name in arguments.models:
        model, home = MODELS[name], arguments.work / "peers" / name
        for number, data in enumerate(thirds(arguments.data / model.data, model.rows, home)):
            folders.setdefault(name, []).append(data.parent)
            if not (data.parent / "built.pickle").exists():
                build(model, data, arguments.work, with_uncalibrated=number == 0)
    if not arguments.build_only:
        print(f"{MACHINE.cpu} ({', '.join(MACHINE.features)}), {MACHINE.threads} threads")
        for name, own in folders.items():
            report(MODELS[name], own)


if __name__ == "__main__":
    main()
