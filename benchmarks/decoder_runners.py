"""A language model in each runtime that users choose between, behind one interface.

`read(tokens)` takes a prompt. `write(count)` goes back to its end, and gives the seconds of so many greedy
tokens. `perplexity(chunks)` scores the second half of each chunk, as llama.cpp's own tool does.
"""

import json
import time

import numpy as np
import onnxruntime_genai as og
import torch
import transformers
from measuring import THREADS

from onnxship.core.tensors import present_of
from onnxship.runtimes.onnx_runtime import Session

LONGEST = 2304


class Runner:
    def perplexity(self, chunks):
        half, losses = chunks.shape[1] // 2, []
        for chunk in chunks:
            logits = np.asarray(self.logits(chunk))[0, half:-1]
            logits -= logits.max(axis=-1, keepdims=True)
            own = np.take_along_axis(logits, chunk[half + 1 :, None], axis=-1)[:, 0]
            losses.append(np.log(np.exp(logits).sum(axis=-1)) - own)
        return float(np.exp(np.mean(losses)))


class PyTorch(Runner):
    def __init__(self, checkpoint):
        self.model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)

    @torch.no_grad()
    def logits(self, tokens):
        return self.model(torch.tensor(tokens[None])).logits


class PlainLoop(Runner):
    """ONNX Runtime as the model card uses it: each step is handed the cache that the last one gave."""

    def __init__(self, file, decoding):
        self.session, self.decoding, self.size = Session(file, THREADS), decoding, file.stat().st_size

    def step(self, tokens, cache, seen, keep=1):
        end = seen + len(tokens)
        new = {"input_ids": [tokens], "position_ids": [range(seen, end)], "attention_mask": [[1] * end]}
        new["logits_to_keep"] = [keep]
        outputs = self.session(cache | {name: np.array(value) for name, value in new.items()})
        return outputs["logits"], {name: outputs[present_of(name)] for name in cache}

    def logits(self, tokens):
        return self.step(tokens, self.decoding.empty_cache(1), 0, keep=0)[0]

    def read(self, tokens):
        self.seen, self.state = len(tokens), self.step(tokens, self.decoding.empty_cache(1), 0)

    def write(self, count):
        (logits, cache), started = self.state, time.perf_counter()
        for seen in range(self.seen, self.seen + count):
            logits, cache = self.step([logits[0, -1].argmax()], cache, seen)
        return time.perf_counter() - started


class Genai(Runner):
    def __init__(self, folder, file="model.onnx"):
        config = og.Config(str(folder))
        decoder = {"filename": file, "session_options": {"intra_op_num_threads": THREADS}}
        # The config has this for the file that it names, and every file that is timed can share its cache.
        config.overlay(
            json.dumps({"model": {"decoder": decoder}, "search": {"past_present_share_buffer": True}})
        )
        self.model, self.size = og.Model(config), sum(it.stat().st_size for it in folder.glob(f"{file}*"))

    def read(self, tokens):
        settings = og.GeneratorParams(self.model)
        settings.set_search_options(max_length=LONGEST, min_length=LONGEST, do_sample=False)
        self.tokens, self.generator = tokens, og.Generator(self.model, settings)
        self.generator.append_tokens(tokens)

    def logits(self, tokens):
        self.read(tokens)
        return self.generator.get_output("logits")

    def write(self, count):
        self.generator.rewind_to(len(self.tokens) - 1)
        self.generator.append_tokens(self.tokens[-1:])
        self.generator.generate_next_token()  # This one only picks from the logits that are there.
        started = time.perf_counter()
        for _ in range(count):
            self.generator.generate_next_token()
        return time.perf_counter() - started


class OursInGenai(Genai):
    """It gives onnxruntime-genai only the last logits, so a text is scored in ONNX Runtime."""

    def __init__(self, release, file, decoding):
        super().__init__(release, file)
        self.file, self.decoding = release / file, decoding

    def perplexity(self, chunks):
        return PlainLoop(self.file, self.decoding).perplexity(chunks)


class CTranslate2(Runner):
    def __init__(self, folder, tokenizer):
        import ctranslate2

        self.generator = ctranslate2.Generator(str(folder), compute_type="int8", intra_threads=THREADS)
        self.names, self.size = tokenizer.convert_ids_to_tokens, (folder / "model.bin").stat().st_size

    def logits(self, tokens):
        return np.array(self.generator.forward_batch([tokens.tolist()]))

    def read(self, tokens):
        self.tokens = self.names(tokens)
        self.write(1)

    def write(self, count):
        """It keeps the state behind a static prompt."""
        times = []
        self.generator.generate_batch(
            [self.tokens[-1:]],
            static_prompt=self.tokens[:-1],
            min_length=count + 1,
            max_length=count + 1,
            include_prompt_in_result=False,
            callback=lambda step: times.append(time.perf_counter()),
        )
        return (times[-1] - times[0]) * count / (len(times) - 1)


class LlamaCpp(Runner):
    def __init__(self, file):
        from llama_cpp import Llama

        options = {"n_ctx": LONGEST, "n_threads": THREADS, "n_threads_batch": THREADS, "verbose": False}
        self.model, self.scorer = (Llama(str(file), logits_all=whole, **options) for whole in (False, True))
        self.size = file.stat().st_size

    def logits(self, tokens):
        self.scorer.reset()
        self.scorer.eval(tokens.tolist())
        return self.scorer.scores[None, : len(tokens)]

    def read(self, tokens):
        self.model.reset()
        self.model.eval(tokens.tolist())
        self.seen = len(tokens)

    def write(self, count):
        from llama_cpp import llama_get_logits_ith

        self.model.n_tokens, size, started = self.seen, self.model.n_vocab(), time.perf_counter()
        for _ in range(count):
            logits = np.ctypeslib.as_array(llama_get_logits_ith(self.model.ctx, -1), [size])
            self.model.eval([int(logits.argmax())])
        return time.perf_counter() - started


def ctranslate2_pair(folder, tokenizer, most):
    """A function from a row of T5's or Whisper's to its greedy tokens."""
    import ctranslate2

    options = {"compute_type": "int8", "intra_threads": THREADS}
    if "lang_ids" in json.loads((folder / "config.json").read_text()):
        whisper = ctranslate2.models.Whisper(str(folder), **options)

        def transcribe(row):
            features = ctranslate2.StorageView.from_array(np.ascontiguousarray(row.source["input_features"]))
            (result,) = whisper.generate(
                features, row.masked_prompt[0].tolist(), beam_size=1, max_length=2 * most
            )
            return result.sequences_ids[0]

        return transcribe
    translator = ctranslate2.Translator(str(folder), **options)

    def translate(row):
        source = tokenizer.convert_ids_to_tokens(row.source["input_ids"][0])
        (result,) = translator.translate_batch([source], beam_size=1, max_decoding_length=most)
        return tokenizer.convert_tokens_to_ids(result.hypotheses[0])

    return translate
