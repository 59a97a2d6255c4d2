"""A release's predict.py against transformers.pipeline, from raw input to the answer.

For DistilBERT and ResNet-50: the time of one input, and from starting Python to the first answer. For
wav2vec2: the word error and the memory on a long recording. predict.py runs with only its requirements.
"""

import json
import subprocess
import sys
import time
from statistics import median

import jiwer
import numpy as np
import soundfile
from measuring import (
    DISTILBERT,
    THREADS,
    download,
    installed,
    measure,
    parse_arguments,
    prefect_server,
    print_row,
    ship,
)

from onnxship.core.hashing import hash_value
from onnxship.core.integrity import read_manifest

MODELS = {
    "distilbert": (DISTILBERT, "text-classification", "sst2/dev.jsonl", "text"),
    "resnet": ("microsoft/resnet-50", "image-classification", "images/imagenet.jsonl", "image"),
    "wav2vec2": (
        "facebook/wav2vec2-base-960h",
        "automatic-speech-recognition",
        "speech/librispeech.jsonl",
        "audio",
    ),
}
INPUTS, ROUNDS = 100, 5
RATE, SECONDS, LONGER = 16000, 180, 10
OURS = """\
sys.path.insert(0, {folder!r})
from predict import Model
model = Model(threads={threads})"""
THEIRS = """\
import torch, transformers
torch.set_num_threads({threads})
model = transformers.pipeline({task!r}, {folder!r})"""
TIMED = """\
import json, sys, time
{load}
inputs = json.loads(sys.argv[1])
model(inputs[0])
ready = time.time()
labels = [model(given)[0]["label"] for given in inputs]
print(json.dumps([ready, (time.time() - ready) / len(inputs), labels]))"""
TRANSCRIBED = """\
import sys, soundfile
{load}
print(model({arguments})["text"])"""


def release_of(name, arguments):
    """Shipped with the defaults, unless the work folder has it. Speech is compared in fp32."""
    model, _, data, _ = MODELS[name]
    folder = arguments.work / "raw-input" / name
    if not (folder / "predict.py").exists():
        options = {"variants": "fp32", "max_samples": 4} if name == "wav2vec2" else {}
        with prefect_server():
            ship(model, folder, data=arguments.data / data, **options)
    needs = (folder / "requirements.txt").read_text().split()
    return folder, installed(arguments.work / "raw-input" / hash_value(needs)[:8], needs, "python")


def contenders(name, folder, python):
    model, task, _, _ = MODELS[name]
    return {
        "predict.py": (python, OURS.format(folder=str(folder), threads=THREADS)),
        "pipeline": (sys.executable, THEIRS.format(task=task, folder=str(download(model)), threads=THREADS)),
    }


def rows_of(name, data):
    _, _, file, column = MODELS[name]
    for line in (data / file).read_text().splitlines():
        row = json.loads(line)
        yield row[column] if column == "text" else str((data / file).resolve().parent / row[column]), row


def speed(name, folder, python, data):
    """The two take turns, each in a new process. The first turn only fills the disk's cache."""
    inputs, both = [given for given, _ in rows_of(name, data)][:INPUTS], contenders(name, folder, python)
    starts, times, labels = {who: [] for who in both}, {who: [] for who in both}, {}
    for _ in range(1 + ROUNDS):
        for who, (program, load) in both.items():
            started, command = time.time(), [program, "-c", TIMED.format(load=load), json.dumps(inputs)]
            printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            ready, seconds, labels[who] = json.loads(printed.splitlines()[-1])
            starts[who].append(ready - started)
            times[who].append(1000 * seconds)
    (our_start, their_start), (ours, theirs) = (
        [median(it[1:]) for it in own.values()] for own in (starts, times)
    )
    print_row("Model", "File", "ms", "Pipeline's", "Speed", "Start, s", "Pipeline's", "Share", "Same label")
    timings = ours, theirs, theirs / ours, our_start, their_start, our_start / their_start
    print_row(name, read_manifest(folder).recommended, *timings, f"{np.equal(*labels.values()).mean():.0%}")


def long_recording(name, folder, python, data):
    clips, words = [], []
    for path, row in rows_of(name, data):
        if sum(map(len, clips)) < SECONDS * RATE:
            clips.append(soundfile.read(path, dtype="float32")[0])
            words.append(row["text"])
    both, path = contenders(name, folder, python), folder.with_name("recording.flac")
    calls = {"predict.py": "sys.argv[1]", "pipeline": "soundfile.read(sys.argv[1])[0], chunk_length_s=30"}
    print_row("Transcribed by", "Recording, s", "Word error", "Peak memory, GB", "Time, s")
    for who, times in (("pipeline", 1), ("predict.py", 1), ("predict.py", LONGER)):
        soundfile.write(path, recording := np.concatenate(clips * times), RATE)
        program, load = both[who]
        seconds, peak, text = measure(
            program, "-c", TRANSCRIBED.format(load=load, arguments=calls[who]), path
        )
        error = jiwer.wer(" ".join(words * times), text.splitlines()[-1])
        print_row(who, f"{len(recording) / RATE:.0f}", f"{error:.1%}", peak / 1e9, f"{seconds:.0f}")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, MODELS, keeps_files=True)
    for name in arguments.models:
        folder, python = release_of(name, arguments)
        if not arguments.build_only:
            (long_recording if name == "wav2vec2" else speed)(name, folder, python, arguments.data)
