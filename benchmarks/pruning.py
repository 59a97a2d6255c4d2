"""The variant `pruned` over the int8 file, from three slices of data and at two budgets.

The files are kept, so a second run on a quiet machine only times them.
"""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from measuring import kept, parse_arguments, print_row, thirds
from peers import MACHINE, OURS, SEARCH_SECONDS, File, Model, our_files, speeds_over_fp32
from peers import MODELS as ENCODERS
from turns import shapes

from onnxship.core.errors import GateRefused
from onnxship.gate import wording
from support.steps import Steps

MODELS = {
    "distilbert": ENCODERS["distilbert"],
    "ner": Model("dslim/bert-base-NER", "token-classification", "ner/wikigold.jsonl", 166),
}
BUDGETS = {"default": {}, "95%": {"pruned.agreement": 0.95}}


def pruned_files(model, data, int8):
    """One for each budget. Where the gate refuses it, the user has the int8 file."""
    files = []
    for name, budget in BUDGETS.items():
        options = {"variants": "pruned", "budget": budget, "search_seconds": SEARCH_SECONDS}
        steps = Steps.of(model.repo, data=data, **options)
        try:
            verdict = steps.verdict("pruned")
            path = Path(shutil.copy(steps.verified.folder / verdict.file, data.with_name(f"{name}.onnx")))
            files.append(File(verdict.recipe.name, path, fidelity=wording.measured(verdict.figures[0])))
        except GateRefused as refusal:
            files.append(File("refused", int8.path, fidelity=str(refusal).splitlines()[0]))
        print(f"{data.parent}, {name}: {files[-1].name}, {files[-1].fidelity}", flush=True)
    return files


def report(model, slices, batches):
    speeds = np.median([speeds_over_fp32(files, batches) for files in slices], axis=0)
    print(f"\n### {model.repo}, over its int8 file, on {MACHINE.cpu}\n")
    print_row("Budget", *batches, "Each slice's file")
    for number, name in enumerate(BUDGETS, start=1):
        print_row(
            name, *speeds[number], "; ".join(f"{it[number].name}, {it[number].fidelity}" for it in slices)
        )


def main():
    arguments = parse_arguments(__doc__, MODELS, keeps_files=True)
    os.environ["ONNXSHIP_HOME"] = str(arguments.work / "home")
    for name in arguments.models:
        model, slices = MODELS[name], []
        for data in thirds(arguments.data / model.data, model.rows, arguments.work / "peers" / name):
            steps, folder = Steps.of(model.repo, data=data, search_seconds=SEARCH_SECONDS), data.parent
            (int8,) = kept(folder / "server.pickle", partial(our_files, OURS, steps, folder))
            slices.append([int8, *kept(folder / "pruned.pickle", partial(pruned_files, model, data, int8))])
            batches = kept(folder / "shapes.pickle", partial(shapes, steps))
        if not arguments.build_only:
            report(model, slices, batches)


if __name__ == "__main__":
    main()
