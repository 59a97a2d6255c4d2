"""Whether the search gives the same answer on other rows: each model is built from several slices of a file.

The files may be built on a busy machine. They are kept, so a second run on a quiet machine only times them.
`--slices 1 4` takes only those of the six slices, which are numbered from the smallest.
"""

import argparse
import json
import os
import pickle
import shutil
import sys
from dataclasses import dataclass, field
from statistics import geometric_mean, median

import numpy as np
from measuring import DISTILBERT, parse_arguments
from turns import seconds_in_turns

from onnxship.core.machine import describe_machine
from onnxship.gate import wording
from onnxship.gate.cases import TIMED, read_case
from onnxship.runtimes.onnx_runtime import Session
from support.steps import Steps

FEWEST_ROWS, MOST_ROWS, SLICES = 100, 800, 6
ROUNDS = 45
MACHINE = describe_machine(None)


@dataclass(frozen=True)
class Model:
    repo: str
    data: str
    sizes: tuple[int, ...] = ()
    """Of the slices. By default they grow by a constant factor, as far as the file goes."""
    options: dict = field(default_factory=dict)


MODELS = {
    "distilbert": Model(DISTILBERT, "sst2/dev.jsonl"),
    "minilm": Model("sentence-transformers/all-MiniLM-L6-v2", "stsb/test.jsonl"),
    "ner": Model("dslim/bert-base-NER", "ner/wikigold.jsonl"),
    "modernbert": Model("answerdotai/ModernBERT-base", "text/wikitext2.jsonl", options={"max_length": 64}),
    "smollm": Model("HuggingFaceTB/SmolLM2-135M-Instruct", "text/wikitext2.jsonl", sizes=(60,) * 5),
}


def slices(model, lines):
    """Runs of lines, from the end of the file for the first slice to its start for the last."""
    sizes = model.sizes or np.geomspace(FEWEST_ROWS, min(MOST_ROWS, len(lines)), SLICES).round().astype(int)
    for size, place in zip(sizes, np.linspace(1, 0, len(sizes)), strict=True):
        start = round(place * (len(lines) - size))
        yield f"{start + 1}-{start + size}", lines[start : start + size]


def build(model, rows, folder):
    """Keep the files that passed, their verdicts, and what the search timed."""
    folder.mkdir(parents=True, exist_ok=True)
    (data := folder / "rows.jsonl").write_text("\n".join(rows))
    os.environ["ONNXSHIP_HOME"] = str(folder / "home")
    steps = Steps.of(model.repo, data=data, max_samples=len(rows), **model.options)
    shutil.copytree(steps.verified.folder / "onnx", folder, dirs_exist_ok=True)
    inputs = [read_case(path).inputs for path in steps.exported.cases("model").paths(*TIMED)]
    (folder / "built.pickle").write_bytes(
        pickle.dumps((steps.verdict("int8"), steps.exported.pipeline, inputs))
    )
    shutil.rmtree(folder / "home")


def speeds_over_fp32(files, fp32, pipeline, inputs):
    """For each file and input, the median of the rounds' ratios. All take turns on the same inputs."""
    models = [pipeline.timed_alone("model", Session(file, MACHINE.threads)) for file in (fp32, *files)]
    seconds = np.stack([seconds_in_turns(models, [given], ROUNDS) for given in inputs], axis=2)
    return np.median(seconds[:, :1] / seconds[:, 1:], axis=0)


def describe(verdict):
    recipe = verdict.recipe
    remarks = {
        "GPTQ": recipe.details["compensated"],
        f"{len(recipe.raised)} at higher precision": recipe.raised,
        "second choice": verdict.first_choice,
        "out of time": recipe.search.timed_out,
    }
    words = ", ".join([recipe.name, *filter(remarks.get, remarks), f"found in {recipe.search.seconds:.0f} s"])
    return f"{words} | {json.dumps(recipe.passes)} | {wording.measured(verdict.figures[0])}"


def report(model, folders):
    built = {folder: pickle.loads((folder / "built.pickle").read_bytes()) for folder in folders}
    shipped = [folder for folder, (verdict, _, _) in built.items() if verdict.released]
    _, pipeline, inputs = built[folders[-1]]
    files = [folder / "model_quantized.onnx" for folder in shipped]
    speeds = dict(
        zip(shipped, speeds_over_fp32(files, folders[-1] / "model.onnx", pipeline, inputs), strict=True)
    )
    print(f"\n### {model.repo}\n\n| Rows | Speeds | Recipe | Passes | Main figure |\n{'| --- ' * 5}|")
    for folder, (verdict, _, _) in built.items():
        ratios = " and ".join(f"{speed:.2f}" for speed in speeds.get(folder, ()))
        print(f"| {folder.name} | {ratios} | {describe(verdict) if verdict.released else verdict.reason} |")
    means = [geometric_mean(own) for own in speeds.values()] or [1]
    medians = " and ".join(f"{median(column):.2f}" for column in zip(*speeds.values(), strict=True))
    print(f"\n{len(shipped)} of {len(folders)} ship int8. The median speeds are {medians}.")
    print(f"The slowest has {min(means) / max(means):.0%} of the fastest one's speed.", flush=True)


def main():
    own = argparse.ArgumentParser(add_help=False)
    own.add_argument("--slices", nargs="+", type=int, default=range(1, SLICES + 1))
    chosen, sys.argv[1:] = own.parse_known_args()
    arguments, folders = parse_arguments(__doc__, MODELS, keeps_files=True), {}
    for name in arguments.models:
        lines = (arguments.data / MODELS[name].data).read_text().splitlines()
        for number, (title, rows) in enumerate(slices(MODELS[name], lines), start=1):
            if number not in chosen.slices:
                continue
            folders.setdefault(name, []).append(folder := arguments.work / "slices" / name / title)
            if not (folder / "built.pickle").exists():
                build(MODELS[name], rows, folder)
    if arguments.build_only:
        return
    print(f"{MACHINE.cpu} ({', '.join(MACHINE.features)}), {MACHINE.threads} threads")
    for name, built in folders.items():
        report(MODELS[name], built)


if __name__ == "__main__":
    main()
