"""The steps as plain calls in this process, without Prefect."""

import json
import re
import sys
from contextlib import chdir
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from types import ModuleType

import numpy as np

from onnxship.benchmark.record import BenchmarkSettings, GraphTimings
from onnxship.benchmark.step import recommend
from onnxship.checkpoint.step import load_checkpoint
from onnxship.core.home import home
from onnxship.core.machine import describe_machine
from onnxship.core.manifest import Timing
from onnxship.core.model_files import read_json
from onnxship.data import builtin
from onnxship.export.audit import audit
from onnxship.export.step import export
from onnxship.optimize.step import graph_optimize
from onnxship.pipelines.base.reader import TaskSettings
from onnxship.pipelines.registry import open_task
from onnxship.quantize.step import quantize
from onnxship.release.assembly import Results, staged_release
from onnxship.settings import Settings
from onnxship.settings.records import UserFiles
from onnxship.verify.step import verify, verify_together
from onnxship.wrap.step import check_wrappable, wrap


@dataclass
class Steps:
    """Each step runs when its result is first asked for."""

    settings: Settings
    kept: tuple = ()

    @classmethod
    def of(cls, source, **options):
        return cls(Settings.parse({"source": source, **options}))

    @cached_property
    def checkpoint(self):
        checkpoint = load_checkpoint(self.settings)
        if self.settings.raw_input:
            check_wrappable(checkpoint, self.settings)
        audit(checkpoint, self.settings)
        return checkpoint

    @cached_property
    def exported(self):
        return export(self.checkpoint, self.settings)

    @cached_property
    def optimized(self):
        return graph_optimize(self.exported, self.settings)

    @cached_property
    def candidates(self):
        return quantize(self.exported, self.optimized, self.settings)

    @cached_property
    def verified(self):
        return verify(
            self.checkpoint, self.exported, self.optimized, self.candidates, self.settings, self.kept
        )

    def stage(self, **p50_ms):
        """The release, with given timings in place of a benchmark: `int8=5`, or `encoder_model_int8=5`."""

        def timing(ms):
            return Timing(
                p50_ms=ms, p95_ms=ms, samples_per_second=1000 / ms, runs=1, load_ms=1, peak_memory_bytes=1
            )

        def time(graph, variants):
            given = {name: p50_ms.get(f"{graph}_{name}", p50_ms.get(name, 10)) for name in variants}
            timings = {name: timing(ms) for name, ms in given.items()}
            return GraphTimings(shapes={"input": [1]}, pytorch=timing(20), variants=timings)

        own, verified = BenchmarkSettings.of(self.settings), self.verified
        while (timed := recommend(self.exported, verified, own, time)).unjudged:
            verified = verify_together(self.exported, verified, timed.unjudged, self.settings)
        timed.finished, timed.machine = datetime(2020, 1, 1), describe_machine(1)
        self.wrapped = None
        if self.settings.raw_input:
            self.wrapped = wrap(self.checkpoint, self.exported, verified, timed, self.settings)
        results = Results(
            self.checkpoint, self.exported, self.optimized, self.candidates, verified, timed, self.wrapped
        )
        return staged_release(results, self.settings)

    def release(self, **p50_ms):
        with self.stage(**p50_ms) as (_, release):
            return release

    def verdict(self, variant):
        return next(verdict for verdict in self.verified.verdicts if verdict.variant == variant)


def task_of(folder, settings=None, **options):
    """The task of the checkpoint in `folder`, as the steps open it."""
    settings = settings or Settings.parse({"source": folder, **options})
    return open_task(UserFiles.of(settings, folder), TaskSettings.of(settings))


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def card_example(folder, word):
    """The one block of code in the model card that has `word`."""
    blocks = re.findall(r"```\w+\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    (code,) = (block for block in blocks if word in block)
    return code


def load_predict(folder):
    """The release's own predict.py, as the module that `import predict` now gives. It leaves no cache."""
    module = sys.modules["predict"] = ModuleType("predict")
    module.__file__ = str(folder / "predict.py")
    exec(compile((folder / "predict.py").read_text(), module.__file__, "exec"), vars(module))
    return module


def example_files(folder, config):
    """The files that a card's example names, by those names."""
    builtin.picture(3).resize((80, 60)).save(folder / "photo.jpg")
    (folder / "speech.wav").write_bytes(builtin.speech(0.9, 16000))
    shape = config.get("context_length", 1), config.get("num_input_channels", 1)
    np.save(folder / "series.npy", np.sin(np.arange(np.prod(shape))).reshape(shape))
    return {name: folder / name for name in ("photo.jpg", "speech.wav", "series.npy")}


def run_card_example(folder, word=None, replacing=()):
    """Run the model card's Python as a reader would, and give its variables.

    Of the example with predict.py, also the `given` input, the `answer`, and the last `feed` and `outputs`.
    """
    variables = {}
    if word or "from predict import" not in (folder / "README.md").read_text():
        with chdir(folder):
            exec(card_example(folder, word or "import onnxruntime"), variables)
        return variables
    code, predict = card_example(folder, "from predict import"), load_predict(folder)
    run, call = predict.Session.__call__, predict.Predictor.__call__

    def watched_run(session, inputs):
        feed = {name: np.asarray(inputs[name], session._types[name]) for name in session.shapes}
        variables.update(feed=feed, outputs=(outputs := run(session, inputs)))
        return outputs

    def watched_call(model, given, **options):
        variables.update(given=given, options=options, answer=call(model, given, **options))
        return variables["answer"]

    predict.Session.__call__, predict.Predictor.__call__ = watched_run, watched_call
    files = example_files(Path(mkdtemp(dir=home())), read_json(folder / "config.json"))
    for old, new in (*files.items(), *replacing):
        code = code.replace(old, str(new))
    with chdir(folder):
        exec(code, variables)
    predict.Session.__call__, predict.Predictor.__call__ = run, call
    variables["model"].folder = folder
    return variables


def assert_card_generates_as(model, steps):
    """The loop of predict.py, on the fp32 files, against transformers' own."""
    import torch
    from transformers import GenerationMixin

    card = run_card_example(steps.release(fp32=1).folder)
    prompt, new = card["model"].generate(card["given"], 20)
    source = card["model"].encode(card["given"])
    inputs = {name: torch.tensor(a) for name, a in source.items() if name != "token_type_ids"}
    inputs["decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"] = torch.tensor([prompt])
    greedy = {"do_sample": False, "num_beams": 1, "forced_eos_token_id": None, "max_new_tokens": 20}
    # Whisper's own generate() leaves the prompt and the end out.
    assert [prompt + new] == GenerationMixin.generate(model.eval(), **inputs, **greedy).tolist()
