"""Our files against Optimum's, Olive's and Xenova's: built, timed in turn, and scored on unseen rows.

Prints the tables of docs/performance.md. Run it on a quiet machine.
"""

import json
import os
import pickle
import shutil
import time
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from measuring import (
    DISTILBERT,
    download,
    optimum_cli,
    optimum_export_and_quantize,
    parse_arguments,
    prefect_server,
    ship,
)
from peer_files import OPTIMUM_FP32, olive_files, optimum_files, published_files

from onnxship.core.machine import describe_machine
from onnxship.gate import wording
from onnxship.gate.budget import Budget
from onnxship.gate.cases import read_case
from onnxship.gate.judge import judge
from onnxship.pipelines.base.hub_task import Sample
from onnxship.pipelines.base.text import Text
from onnxship.release.tables import describe_recipe
from onnxship.runtimes.onnx_runtime import Session
from support.steps import Steps, task_of

ROWS, BATCH, BATCHES = 500, 16, 6
MACHINE = describe_machine(None)


@dataclass(frozen=True)
class Model:
    repo: str
    task: str
    data: str
    is_text: bool = True
    published: str | None = None
    q4: bool = False


MODELS = {
    "distilbert": Model(DISTILBERT, "text-classification", "sst2/dev.jsonl", q4=True),
    "ner": Model("dslim/bert-base-NER", "token-classification", "ner/wikigold.jsonl"),
    "minilm": Model(
        "sentence-transformers/all-MiniLM-L6-v2",
        "feature-extraction",
        "stsb/test.jsonl",
        published="Xenova/all-MiniLM-L6-v2",
        q4=True,
    ),
    "wav2vec2": Model(
        "facebook/wav2vec2-base-960h",
        "automatic-speech-recognition",
        "speech/librispeech.jsonl",
        is_text=False,
    ),
    "resnet": Model("microsoft/resnet-50", "image-classification", "images/imagenet.jsonl", is_text=False),
}


def peers(model, checkpoint, folder, environments):
    """They are built once, and kept."""
    record = folder / "peers.pickle"
    if not record.exists():
        files = optimum_files(checkpoint, model.task, folder / "optimum", environments / "optimum")
        if model.is_text:
            files |= olive_files(checkpoint, model.task, folder / "olive", environments / "olive")
        if model.published:
            files |= published_files(model.published)
        record.write_bytes(pickle.dumps(files))
    return pickle.loads(record.read_bytes())


def ours(checkpoint, data, out, **options):
    """The verdict on the quantized file, and the seconds of the whole run."""
    manifest, seconds = ship(checkpoint, out, data=data, max_samples=ROWS, **options)
    return manifest.verdicts[-1], seconds


def file_order_batches(steps):
    task = task_of(steps.checkpoint.folder, steps.settings)
    rows = map(json.loads, islice(steps.settings.data.read_text().splitlines(), BATCH * BATCHES))
    texts = [Sample(Text(row.get("text") or " ".join(row["tokens"])), "") for row in rows]
    return [task.encode(texts[start : start + BATCH]).tensors for start in range(0, len(texts), BATCH)]


def time_in_turns(sessions, batches, rounds):
    """Each file's speed over Optimum's fp32 on all of `batches`: the median of the rounds' ratios."""
    seconds = {name: [] for name in sessions}
    for _ in range(rounds):
        for name, session in sessions.items():
            session(batches[0])  # The other files have emptied the caches.
            started = time.perf_counter()
            for batch in batches:
                session(batch)
            seconds[name].append(time.perf_counter() - started)
    return {name: np.median(np.divide(seconds[OPTIMUM_FP32], times)) for name, times in seconds.items()}


def like_ours(session):
    """The peers' embedding files leave the pooling to the caller. It is not timed."""

    def run(inputs):
        outputs = session(inputs)
        if "last_hidden_state" in outputs and "sentence_embedding" not in outputs:
            pooled = (outputs["last_hidden_state"] * inputs["attention_mask"][..., None]).sum(axis=1)
            outputs["sentence_embedding"] = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
        return outputs

    return run


def compare(files, steps, model):
    cases, measure = steps.exported.cases("model"), steps.exported.pipeline.measures["model"]
    sessions = {
        name: Session(file, MACHINE.threads) for name, file in files.items() if isinstance(file, Path)
    }
    speeds = [
        time_in_turns(
            sessions,
            [read_case(cases.paths("typical")[0]).inputs],
            40 if model.task != MODELS["wav2vec2"].task else 12,
        )
    ]
    if model.is_text:
        speeds.append(time_in_turns(sessions, file_order_batches(steps), 3))
    print(f"| File | One input | {'Batches of 16 | ' * model.is_text}Size | Against PyTorch | On labels |")
    print("| --- " * (5 + model.is_text) + "|")
    for name, file in files.items():
        if name not in sessions:
            print(f"| {name} | {file} |")
            continue
        cells = [f"{speed[name]:.2f}" for speed in speeds]
        cells.append(f"{sum(part.stat().st_size for part in file.parent.glob(f'{file.name}*')) / 1e6:.0f} MB")
        if name != OPTIMUM_FP32:
            finding = judge(like_ours(sessions[name]), cases, measure, Budget(measure.limits, {}))
            shown = [
                *finding.figures[:1],
                *(figure for figure in finding.figures if figure.reference is not None),
            ]
            cells += [f"{figure.name} {wording.measured(figure)}" for figure in shown] or [finding.reason]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    arguments = parse_arguments(__doc__, MODELS)
    print(f"{MACHINE.cpu} ({', '.join(MACHINE.features)}), {MACHINE.threads} threads")
    with prefect_server():
        for name in arguments.models:
            model, folder = MODELS[name], arguments.work / "peers" / name
            checkpoint, data = download(model.repo), arguments.data / model.data
            files = peers(model, checkpoint, folder, arguments.work)
            shutil.rmtree(folder / "home", ignore_errors=True)
            os.environ["ONNXSHIP_HOME"] = str(folder / "home")
            int8, seconds = ours(checkpoint, data, folder / "int8")
            files["onnxship int8"] = (
                folder / "int8" / int8.file if int8.released else f"left out: {int8.reason}"
            )
            if model.q4:
                try:
                    files["onnxship q4"] = (
                        folder / "q4" / ours(checkpoint, data, folder / "q4", variants="q4")[0].file
                    )
                except RuntimeError as error:
                    files["onnxship q4"] = f"left out: {str(error).partition('refused')[2].splitlines()[0]}"
            print(f"\n### {model.repo}\n")
            compare(files, Steps.of(checkpoint, data=data, max_samples=ROWS), model)
            search = int8.recipe.search
            print(f"\n{describe_recipe(int8.recipe)} Passes: {search.pass_speedups}.")
            print(f"The run took {seconds:.0f} s, and its search {search.seconds:.0f} s.")
            if model.is_text:
                cli = optimum_cli(arguments.work / "optimum")
                theirs = optimum_export_and_quantize(cli, checkpoint, folder / "timed", model.task)[0]
                print(f"That is {seconds / theirs:.1f} times Optimum's export plus quantize.")


if __name__ == "__main__":
    main()
