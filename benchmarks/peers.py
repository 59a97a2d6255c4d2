"""Our int8 files against those of OpenVINO, Optimum, Olive and Xenova, from three slices of data.

The files may be built on a busy machine. They are kept, so a second run on a quiet machine only times them.
"""

import os
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir
from measuring import DISTILBERT, earlier_release, kept, parse_arguments, print_row, thirds
from peer_files import nncf_file, olive_files, optimum_files, published_files
from turns import operator_shares, peak_megabytes, seconds_in_turns, shapes

from onnxship.compare.adapter import Adapter
from onnxship.core.integrity import read_manifest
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
FP32, OURS, EARLIER = "onnxship fp32", "onnxship int8", "onnxship int8, earlier"
FOR_OPENVINO = "onnxship int8 for OpenVINO"
OPENVINO_IN_F32 = partial(OpenVino, in_f32=True)
# A build on one core gets as much processor time for its search as a default run has on two.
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


@dataclass(eq=False)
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


def float_files(steps, folder):
    """Our fp32 file, in each runtime."""
    plain = Path(shutil.copy(steps.optimized.plain("model"), folder))
    files = [File(FP32, plain), File("OpenVINO fp32", plain, OPENVINO_IN_F32)]
    if OpenVino(MACHINE.threads).rounds_floats:
        files.append(judged(File("OpenVINO default precision", plain, OpenVino), steps))
    return files


def uncalibrated_files(model, steps, folder, work):
    """The other tools' files that need no rows. A tool that fails is reported, and left out."""
    checkpoint, plain, files = steps.checkpoint.folder, steps.optimized.plain("model"), []
    made = optimum_files(checkpoint, model.task, folder / "optimum", work / "optimum")
    if model.is_text:
        made |= olive_files(checkpoint, model.task, folder / "olive", work / "olive")
    if model.published:
        made |= published_files(model.published)
    output = steps.exported.pipeline.measures["model"].output
    for name, path in made.items():
        if not isinstance(path, Path):
            print(f"{model.repo}, {name}: {path}", flush=True)
            continue
        adapter = Adapter.between(ir.load(path), path, ir.load(plain), folder / f"{name}.rest.onnx", output)
        file = File(name, path, adapter=adapter)
        files.append(file if name.endswith("fp32") else judged(file, steps))
    return files


def nncf_files(steps, folder, work):
    """OpenVINO's default precision is the faster one, so f32 is tried only if that misses."""
    nncf = nncf_file(steps, folder, work)
    files = [judged(File("OpenVINO NNCF int8", nncf, OpenVino), steps)]
    if files[0].miss and OpenVino(MACHINE.threads).rounds_floats:
        files.append(judged(File("OpenVINO NNCF int8, in f32", nncf, OPENVINO_IN_F32), steps))
    return files


def our_files(name, steps, folder, runtime=OnnxRuntime):
    """Where a slice gets no int8 file, its user has the fp32 one."""
    int8 = steps.verdict("int8")
    print(f"{folder}, {name}: {int8.reason or describe_recipe(int8.recipe)}", flush=True)
    source = steps.verified.folder / int8.file if int8.released else steps.optimized.plain("model")
    fidelity = wording.measured(int8.figures[0]) if int8.released else "no int8 file"
    return [File(name, Path(shutil.copy(source, folder / f"{name}.onnx")), runtime, fidelity=fidelity)]


def earlier_files(model, data, python):
    options = {"data": data, "search_seconds": SEARCH_SECONDS, **model.options}
    release = earlier_release(python, model.repo, data.parent, **options)
    int8 = read_manifest(release).verdicts[-1]
    path = release / (int8.file if int8.released else "onnx/model.onnx")
    return [File(EARLIER, path, fidelity=wording.measured(int8.figures[0]))]


def build(model, data, arguments, is_first):
    """A slice's files, and the inputs to time. The files that no slice has a say in come with the first."""
    folder, work = data.parent, arguments.work
    options = {"data": data, "search_seconds": SEARCH_SECONDS, **model.options}
    steps, for_openvino = Steps.of(model.repo, **options), Steps.of(model.repo, target="openvino", **options)
    makers = {
        "floats": is_first and partial(float_files, steps, folder),
        "uncalibrated": is_first and partial(uncalibrated_files, model, steps, folder, work),
        "nncf": partial(nncf_files, steps, folder, work),
        "earlier": arguments.earlier and partial(earlier_files, model, data, arguments.earlier),
        "server": partial(our_files, OURS, steps, folder),
        "openvino": model.is_text and partial(our_files, FOR_OPENVINO, for_openvino, folder, OpenVino),
    }
    files = [file for name, make in makers.items() if make for file in kept(folder / f"{name}.pickle", make)]
    return files, kept(folder / "shapes.pickle", partial(shapes, steps))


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


def report(model, slices):
    files, batches = [file for own, _ in slices for file in own], slices[0][1]
    speeds = speeds_over_fp32(files, batches)
    print(f"\n### {model.repo}\n")
    print_row("File", *batches, "Within the budget", "Against PyTorch")
    print_row(*["---"] * (len(batches) + 3))
    medians, sound = {}, []
    for name in dict.fromkeys(file.name for file in files):
        own = [file for file in files if file.name == name]
        medians[name] = np.median([speeds[files.index(file)] for file in own], axis=0)
        if (passes := sum(not file.miss for file in own)) and not name.startswith("onnxship"):
            sound.append(name)
        print_row(name, *medians[name], f"{passes} of {len(own)}", "; ".join(it.fidelity for it in own))
    rivals = {
        "Ours over the fastest sound peer": (OURS, sound),
        "Ours over the earlier file": (OURS, [EARLIER]),
        "For OpenVINO, over its fastest sound file": (FOR_OPENVINO, [it for it in sound if "OpenVINO" in it]),
    }
    for title, (ours, others) in rivals.items():
        if medians.keys() >= {ours, *others}:
            print_row(title, *medians[ours] / np.max([medians[name] for name in others], axis=0), "", "")

    print(*(f"\n{file.name} misses: {file.miss}" for file in files if file.miss), sep="")
    every = [batch for own in batches.values() for batch in own]
    for name in filter(medians.__contains__, (OURS, EARLIER)):
        peaks = [peak_megabytes(file.path, every, MACHINE.threads) for file in files if file.name == name]
        print(f"{name} takes {np.median(peaks):.0f} MB.")
    profiled = next(file for file in files if file.name == OURS)
    for shape, own in batches.items():
        shares = operator_shares(profiled.path, own[0], MACHINE.threads)
        print(f"{shape}:", ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share > 0.01))


def main():
    arguments, built = parse_arguments(__doc__, MODELS, keeps_files=True, with_earlier=True), {}
    os.environ["ONNXSHIP_HOME"] = str(arguments.work / "home")
    for name in arguments.models:
        model = MODELS[name]
        slices = thirds(arguments.data / model.data, model.rows, arguments.work / "peers" / name)
        built[name] = [build(model, data, arguments, number == 0) for number, data in enumerate(slices)]
    if not arguments.build_only:
        print(f"{MACHINE.cpu} ({', '.join(MACHINE.features)}), {MACHINE.threads} threads")
        for name, slices in built.items():
            report(MODELS[name], slices)


if __name__ == "__main__":
    main()
