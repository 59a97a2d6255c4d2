"""Models that generate, beside onnxruntime-genai, llama.cpp and CTranslate2. All take turns in one process.

Prints the tables of docs/performance.md. Time on a quiet machine. Files are built once, and kept.
"""

import os
import pickle
import shutil
import time
from functools import partial

import decoder_runners as runners
import generation_peers as peers
import jiwer
import numpy as np
import torch
import transformers
from measuring import THREADS, download, parse_arguments, print_row
from turns import operator_shares

from onnxship.core.errors import GateRefused
from onnxship.core.machine import describe_machine
from onnxship.gate import wording
from onnxship.gate.cases import read_case
from onnxship.gate.measures.transcripts import plain_words
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens
from onnxship.predict.decoding import Stream, context_of
from onnxship.release.tables import describe_recipe
from onnxship.runtimes.onnx_runtime import Session
from support.evaluation import GENERATING
from support.steps import Steps

OPTIONS = {
    "smollm": {"target": "genai", "budget": {"q4.perplexity_rise": 0.08}},
    "t5": {},
}
SEARCH_SECONDS = 900
CONTEXTS, NEW_TOKENS, ROUNDS = (32, 512, 2048), 16, 15
CHUNKS, CHUNK = 12, 512
MOST_TOKENS, PASSES = 100, 3
# After its turn, a runtime's threads spin for a while.
PAUSE_SECONDS = 0.25
GENAI = "onnxruntime-genai int4"


def build(name, data, folder):
    """Our release, and the inputs of its held-out rows."""
    model = GENERATING[name]
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["ONNXSHIP_HOME"] = str(folder / "home")
    options = model.options(data, folder) | OPTIONS[name] | {"search_seconds": SEARCH_SECONDS}
    steps = Steps.of(model.repo, out=folder / "release", **options)
    manifest = steps.release().manifest
    rows = [read_case(path) for path in steps.exported.cases(manifest.graphs[0].name).paths("held-out")]
    held_out = [(ForcedTokens.of(case.inputs), case.header.raw) for case in rows]
    (folder / "built.pickle").write_bytes(
        pickle.dumps((manifest, steps.exported.pipeline.decoding, held_out))
    )
    shutil.rmtree(folder / "home")


def in_turns(calls, rounds):
    """What each call gives, in a row for each round."""
    return np.array([[time.sleep(PAUSE_SECONDS) or call() for call in calls] for _ in range(rounds)])


def seconds_of(call, *inputs):
    started = time.perf_counter()
    call(*inputs)
    return time.perf_counter() - started


def bandwidth():
    """Bytes a second that the threads can read from memory, which bounds any decoder."""
    values = torch.ones(1 << 28)
    return values.nbytes / min(seconds_of(values.sum) for _ in range(5))


def compare_decoders(checkpoint, folder, decoding, held_out):
    tokenizer, release = transformers.AutoTokenizer.from_pretrained(checkpoint), folder / "release"
    text = "\n\n".join(raw["text"] for _, raw in held_out)
    chunks = np.array(tokenizer(text, verbose=False).input_ids[: CHUNKS * CHUNK]).reshape(CHUNKS, CHUNK)
    genai, translated = peers.genai_int4(checkpoint, folder), peers.ctranslate2_int8(checkpoint, folder)
    ours = {"int8": "onnx/model_quantized.onnx", "q4": "onnx/model_q4.onnx"}
    models = {
        GENAI: runners.Genai(genai),
        **{
            f"llama.cpp {it}": runners.LlamaCpp(peers.gguf_file(checkpoint, it, folder))
            for it in ("Q8_0", "Q4_0")
        },
        "CTranslate2 int8": runners.CTranslate2(translated, tokenizer),
        **{f"onnxship {name}": runners.Genai(release, file) for name, file in ours.items()},
        "onnxship q4, plain loop": runners.PlainLoop(release / ours["q4"], decoding),
    }
    speeds = []
    for context in CONTEXTS:
        prompts = in_turns(
            [partial(seconds_of, it.read, chunks.ravel()[:context]) for it in models.values()], 1
        )
        seconds = in_turns([partial(it.write, NEW_TOKENS) for it in models.values()], ROUNDS)
        speeds.append((np.median(seconds[:, :1] / seconds, axis=0), prompts[0, 0] / prompts[0]))
        print(f"At {context}, {GENAI} takes {np.median(seconds[:, 0]) / NEW_TOKENS * 1000:.2f} ms a token.")
    print(f"Memory is read at {bandwidth() / 1e9:.1f} GB/s.\n")
    reference = runners.PyTorch(checkpoint).perplexity(chunks)
    print_row("File", *map(str, CONTEXTS), f"Prompt of {CONTEXTS[-1]}", "MB", f"Rise from {reference:.2f}")
    for number, (name, model) in enumerate(models.items()):
        own = [*(decoding[number] for decoding, _ in speeds), speeds[-1][1][number]]
        print_row(name, *own, f"{model.size / 1e6:.0f}", f"{model.perplexity(chunks) / reference - 1:.1%}")
    stream = Stream(Session(release / ours["q4"], THREADS), decoding, {})
    stream(prompt := chunks[:1, : CONTEXTS[0]], np.ones_like(prompt), 1)
    step = stream.inputs_for(prompt[:, :1], np.ones_like(prompt[:, :1]))
    for file in (genai / "model.onnx", release / ours["q4"]):
        shares = operator_shares(file, step, THREADS, runs=50)
        print(", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share > 0.01))


def compare_pairs(checkpoint, folder, releases, decoding, rows):
    """From the encoder's input to the last token, one row at a time. Every file writes freely."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)

    def ours(release, suffix):
        encoder, decoder = (Session(release / f"onnx/{it}{suffix}.onnx", THREADS) for it in decoding.graphs)

        def write(row):
            context = context_of(row.source, encoder(row.source)["last_hidden_state"])
            tokens = decoding.greedy(Stream(decoder, decoding, context), *row.masked_prompt)
            return decoding.until_end(tokens, MOST_TOKENS)[0]

        return write

    theirs = runners.ctranslate2_pair(peers.ctranslate2_int8(checkpoint, folder), tokenizer, MOST_TOKENS)
    models = {"CTranslate2 int8": theirs, "onnxship fp32": ours(next(iter(releases.values())), "")}
    models |= {f"onnxship int8, {name}": ours(release, "_quantized") for name, release in releases.items()}
    words = {name: [] for name in models}

    def timed(name, row):
        started = time.perf_counter()
        tokens = models[name](row)
        seconds = time.perf_counter() - started
        words[name].append(" ".join(plain_words(tokenizer.decode(tokens, skip_special_tokens=True))))
        return seconds

    parts = [rows[start::PASSES] for start in range(PASSES)]
    seconds = np.concatenate(
        [
            in_turns([lambda it=it, part=part: sum(timed(it, row) for row in part) for it in models], 1)
            for part in parts
        ]
    )
    print_row("Files", "Speed", "Range", f"Words that differ from fp32's, in {len(rows)} rows")
    for (name, own), ratios in zip(words.items(), (seconds[:, :1] / seconds).T, strict=True):
        changed = jiwer.wer(words["onnxship fp32"], own)
        print_row(name, np.median(ratios), f"{ratios.min():.2f} to {ratios.max():.2f}", f"{changed:.1%}")


def main():
    arguments, machine = parse_arguments(__doc__, OPTIONS, keeps_files=True), describe_machine(None)
    for name in arguments.models:
        if not ((folder := arguments.work / "generation" / name) / "built.pickle").exists():
            try:
                build(name, arguments.data, folder)
            except GateRefused as refusal:
                print(f"\n### {GENERATING[name].repo} is not timed\n\n{refusal}")
                continue
        if arguments.build_only:
            continue
        peers.add_libraries(arguments.work / "peer-libraries")
        manifest, decoding, held_out = pickle.loads((folder / "built.pickle").read_bytes())
        print(f"\n### {GENERATING[name].repo}, on {machine.cpu} ({', '.join(machine.features)})\n")
        for verdict in (verdict for verdict in manifest.verdicts if verdict.recipe):
            print(verdict.file, wording.describe(verdict.figures[0]), describe_recipe(verdict.recipe))
        checkpoint = download(GENERATING[name].repo)
        if decoding.encoder:
            compare_pairs(
                checkpoint, folder, {name: folder / "release"}, decoding, [row for row, _ in held_out]
            )
        else:
            compare_decoders(checkpoint, folder, decoding, held_out)


if __name__ == "__main__":
    main()
