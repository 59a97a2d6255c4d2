"""Models that generate, beside onnxruntime-genai, llama.cpp and CTranslate2. All take turns in one process.

Prints the tables of docs/performance.md. Time on a quiet machine. Files are built once, and kept.
"""

import json
import os
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import decoder_runners as runners
import generation_peers as peers
import jiwer
import numpy as np
import torch
import transformers
from measuring import THREADS, download, earlier_release, kept, parse_arguments, print_row
from turns import operator_shares

from onnxship.core.errors import GateRefused
from onnxship.core.machine import describe_machine
from onnxship.core.manifest import Manifest
from onnxship.gate import wording
from onnxship.gate.cases import read_case
from onnxship.gate.measures.transcripts import plain_words
from onnxship.pipelines.generation.teacher_forcing import ForcedTokens
from onnxship.predict.decoding import Decoding, Stream, context_of
from onnxship.release.tables import describe_recipe
from onnxship.runtimes.onnx_runtime import Session
from support.evaluation import GENERATING
from support.steps import Steps

Q4_RISE = 0.08
OPTIONS = {
    "smollm": {"target": "genai", "budget": {"q4.perplexity_rise": Q4_RISE}},
    "t5": {},
}
SEARCH_SECONDS = 900
CONTEXTS, NEW_TOKENS, ROUNDS, PROMPT_ROUNDS = (32, 512, 2048), 16, 15, 3
CHUNKS, CHUNK = 12, 512
MOST_TOKENS, PASSES = 100, 3
# After its turn, a runtime's threads spin for a while.
PAUSE_SECONDS = 0.25
GENAI = "onnxruntime-genai int4"


class Built(NamedTuple):
    release: Path
    manifest: Manifest
    decoding: Decoding
    held_out: list[ForcedTokens]
    tuned_on: set[str]


def build(name, data, folder, seed):
    model = GENERATING[name]
    options = model.options(data, folder) | OPTIONS[name] | {"search_seconds": SEARCH_SECONDS, "seed": seed}
    steps = Steps.of(model.repo, out=folder / "release", **options)
    manifest = steps.release().manifest
    paths = steps.exported.cases(manifest.graphs[0].name).paths
    held_out = [ForcedTokens.of(read_case(path).inputs) for path in paths("held-out")]
    tuned_on = {read_case(path).header.raw.get("text") for path in paths("tuning")}
    return Built(folder / "release", manifest, steps.exported.pipeline.decoding, held_out, tuned_on)


def earlier_decoder(name, arguments, folder):
    options = GENERATING[name].options(arguments.data, folder) | {"search_seconds": SEARCH_SECONDS}
    budget = f"q4.perplexity_rise={Q4_RISE}"
    return earlier_release(
        arguments.earlier, GENERATING[name].repo, folder, target="genai", budget=budget, **options
    )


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


def other_runtimes(checkpoint, folder, tokenizer):
    peers.add_libraries(folder.parents[1] / "peer-libraries")
    files = {f"llama.cpp {it}": peers.gguf_file(checkpoint, it, folder) for it in ("Q8_0", "Q4_0")}
    translated = runners.CTranslate2(peers.ctranslate2_int8(checkpoint, folder), tokenizer)
    return [
        *((name, runners.LlamaCpp(file)) for name, file in files.items()),
        ("CTranslate2 int8", translated),
    ]


def compare_decoders(checkpoint, folder, built, texts, earlier):
    """Our files of each seed. Their perplexity is that on `texts` which none was tuned on."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    text = "\n\n".join(text for text in texts if not any(text in it.tuned_on for it in built))
    chunks = np.array(tokenizer(text, verbose=False).input_ids[: CHUNKS * CHUNK]).reshape(CHUNKS, CHUNK)
    genai, release, decoding = peers.genai_int4(checkpoint, folder), built[0].release, built[0].decoding
    ours = {"int8": "onnx/model_quantized.onnx", "q4": "onnx/model_q4.onnx"}
    releases = [("onnxship", it.release) for it in built] + (
        [("earlier onnxship", earlier)] if earlier else []
    )
    names, models = zip(
        (GENAI, runners.Genai(genai)),
        *other_runtimes(checkpoint, folder, tokenizer),
        *(
            (f"{maker} {variant}", runners.OursInGenai(own, file, decoding))
            for (variant, file), (maker, own) in product(ours.items(), releases)
        ),
        ("onnxship q4, plain loop", runners.PlainLoop(release / ours["q4"], decoding)),
        strict=True,
    )
    columns = []
    for context in CONTEXTS:
        readings = [partial(seconds_of, it.read, chunks.ravel()[:context]) for it in models]
        prompts = in_turns(readings, PROMPT_ROUNDS if context == CONTEXTS[-1] else 1)
        seconds = in_turns([partial(it.write, NEW_TOKENS) for it in models], ROUNDS)
        columns.append(np.median(seconds[:, :1] / seconds, axis=0))
        print(f"At {context}, {GENAI} takes {np.median(seconds[:, 0]) / NEW_TOKENS * 1000:.2f} ms a token.")
    print(f"It reads that prompt in {np.median(prompts[:, 0]):.2f} s.")
    print(f"Memory is read at {bandwidth() / 1e9:.1f} GB/s.\n")
    reference = runners.PyTorch(checkpoint).perplexity(chunks)
    columns.append(np.median(prompts[:, :1] / prompts, axis=0))
    columns += [[it.size / 1e6 for it in models], [it.perplexity(chunks) / reference - 1 for it in models]]
    print_row("File", *map(str, CONTEXTS), f"Prompt of {CONTEXTS[-1]}", "MB", f"Rise from {reference:.2f}")
    for name in dict.fromkeys(names):
        own = np.array(columns).T[np.array(names) == name]
        *speeds, size, rise = np.median(own, axis=0)
        print_row(name, *speeds, f"{size:.0f}", f"{rise:.1%} ({', '.join(f'{it:.1%}' for it in own[:, -1])})")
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
    arguments = parse_arguments(__doc__, OPTIONS, keeps_files=True, seeds=3, with_earlier=True)
    os.environ["ONNXSHIP_HOME"], machine = str(arguments.work / "home"), describe_machine(None)
    for name in arguments.models:
        model, home, built = GENERATING[name], arguments.work / "generation" / name, []
        for seed in arguments.seeds:
            (folder := home / str(seed)).mkdir(parents=True, exist_ok=True)
            try:
                built.append(
                    kept(folder / "built.pickle", partial(build, name, arguments.data, folder, seed))
                )
            except GateRefused as refusal:
                print(f"\n### {model.repo}, seed {seed}, is not timed\n\n{refusal}")
        is_pair = built and built[0].decoding.encoder
        earlier = earlier_decoder(name, arguments, home) if arguments.earlier and not is_pair else None
        if arguments.build_only or not built:
            continue
        print(f"\n### {model.repo}, on {machine.cpu} ({', '.join(machine.features)})\n")
        for verdict in (verdict for it in built for verdict in it.manifest.verdicts if verdict.recipe):
            print(verdict.file, wording.describe(verdict.figures[0]), describe_recipe(verdict.recipe))
        if is_pair:
            peers.add_libraries(arguments.work / "peer-libraries")
            releases = {f"seed {it.release.parent.name}": it.release for it in built}
            compare_pairs(download(model.repo), home, releases, built[0].decoding, built[0].held_out)
        else:
            texts = [json.loads(it)["text"] for it in (arguments.data / model.data).read_text().splitlines()]
            compare_decoders(download(model.repo), home, built, texts, earlier)


if __name__ == "__main__":
    main()
