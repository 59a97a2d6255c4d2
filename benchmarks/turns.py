"""Timing files in turn on the same inputs, and seeing where one spends its time."""

import json
import multiprocessing
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime

from onnxship.benchmark.timing import peak_memory
from onnxship.gate.cases import read_case
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.readers.text import Text
from onnxship.runtimes.onnx_runtime import Session
from support.steps import task_of

SINGLE_SENTENCES, BATCH = 4, 16
PRODUCTS = ("MatMul", "Gemm", "Conv")
"""Words in the names of the operators that multiply with weights."""


def shapes(steps, lengths=(128, 512)):
    """The inputs to time, by the name of their shape. The texts are the first of the data."""
    task = task_of(steps.checkpoint.folder, steps.settings)
    if task.reader.modality != "text":
        return {"One input": [read_case(steps.exported.cases("model").paths("typical")[0]).inputs]}
    lines = steps.settings.data.read_text().splitlines()[:BATCH]
    texts = [Sample(Text(json.loads(line)["text"]), "") for line in lines]
    return {
        **{f"1 x {it}": [task.reader.encode([task.reader.of_length(texts, it)]).tensors] for it in lengths},
        "One sentence": [task.reader.encode([text]).tensors for text in texts[:SINGLE_SENTENCES]],
        f"{BATCH} sentences": [task.reader.encode(texts).tensors],
    }


def seconds_in_turns(models, batches, rounds):
    """The seconds that each model takes for all of `batches`: a row for each round."""
    seconds = np.empty((rounds, len(models)))
    for turn, number in np.ndindex(seconds.shape):
        models[number](batches[0])  # The other files have emptied the caches.
        started = time.perf_counter()
        for batch in batches:
            models[number](batch)
        seconds[turn, number] = time.perf_counter() - started
    return seconds


def peak_megabytes(file, batches, threads):
    """Of a new process that loads the file and answers the batches."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_peak_after, file, batches, threads).result() / 1e6


def _peak_after(file, batches, threads):
    session = Session(file, threads)
    for batch in batches:
        session(batch)
    return peak_memory()


def operator_shares(file, inputs, threads, runs=5):
    """Each operator's share of the time in ONNX Runtime, the largest first. All products count as one."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_profiling = threads, True
    with TemporaryDirectory() as scratch:
        options.profile_file_prefix = f"{scratch}/profile"
        session = onnxruntime.InferenceSession(file, options)
        for _ in range(1 + runs):
            session.run(None, {it.name: inputs[it.name] for it in session.get_inputs()})
        events = json.loads(Path(session.end_profiling()).read_text())
    kernels, spent = [event for event in events if event["name"].endswith("kernel_time")], Counter()
    for event in kernels[len(kernels) // (1 + runs) :]:  # The first run allocates its memory.
        name = event["args"]["op_name"]
        if name == "If":  # The nodes inside it are listed too.
            continue
        spent["products" if any(word in name for word in PRODUCTS) else name] += event["dur"]
    return {name: microseconds / spent.total() for name, microseconds in spent.most_common()}
