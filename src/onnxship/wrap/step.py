"""Put the recommended file between a front and an ending, and that file through the gate."""

from __future__ import annotations

from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from onnxship.benchmark.record import Benchmark
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.errors import GateRefused
from onnxship.core.hashing import checksum, hash_folder
from onnxship.core.manifest import Manifest, RawInputFile
from onnxship.core.store import remembered, run_step
from onnxship.core.variants import raw_input_file
from onnxship.export.record import Export
from onnxship.gate.cases import read_case
from onnxship.gate.measures.embeddings import Embeddings
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import is_timm
from onnxship.pipelines.registry import open_task
from onnxship.predict.embeddings import TextEmbedder
from onnxship.settings import Settings
from onnxship.verify.oldest import can_run_now
from onnxship.verify.record import Verified, VerifySettings
from onnxship.wrap.record import FrontSettings, Wrapped, cannot

if TYPE_CHECKING:
    from onnxship.wrap.endings import Ending
    from onnxship.wrap.front import Front


def check_wrappable(checkpoint: Checkpoint, settings: Settings) -> None:
    """Refuse before the export whatever the options, the config and the processor tell."""
    from onnxship.wrap.gate import can_run

    if checkpoint.kind != "pretrained" or settings.preprocess:
        raise cannot("wrap an ONNX file, a --part, a --factory or a --preprocess function")
    if settings.fixed_shapes:
        raise cannot(f"serve --target {settings.target}: its inputs have any size, and that takes one")
    if others := [it.name for it in VerifySettings.of(settings).required_runners if not can_run(it)]:
        raise cannot(f"prove its file in {others[0]}, but only in ONNX Runtime on this machine")
    own = FrontSettings.of(settings)
    remembered([checkpoint.digest, own], partial(_try_front, checkpoint, own), force=settings.force)


def wrap(
    checkpoint: Checkpoint, exported: Export, verified: Verified, timed: Benchmark, settings: Settings
) -> Wrapped:
    """Raises `GateRefused` if the file fails, since it was asked for by name."""
    (recommended,) = timed.graphs.values()
    own = FrontSettings.of(settings), VerifySettings.of(settings)
    step = partial(run_step, Wrapped, _wrap, checkpoint, exported, verified, recommended.file, *own)
    with checkpoint.blaming_changes():
        wrapped = step(force=settings.force)
        if can_run_now([wrapped.record.verdict]):
            wrapped = step(force=True)
    if reason := (verdict := wrapped.record.verdict).reason:
        remarks = (
            f"The file that it wraps, {recommended.file}, is right. To release that, leave out --raw-input.",
            "Nothing was replaced or published.",
        )
        raise GateRefused(
            "\n".join([f"The gate refused {verdict.file}: {reason}.", *remarks]), (verdict,), remarks
        )
    return wrapped


def faults_today(
    manifest: Manifest, copy: Path, checkpoint: Checkpoint, exported: Export, settings: Settings
) -> list[str]:
    """What today's gate finds wrong with an earlier release's raw-input file. It may write to `copy`."""
    if (record := manifest.raw_input) is None:
        return []
    from onnxship.wrap.gate import judge_wrapped

    parts = _parts(checkpoint, exported, copy, FrontSettings.of(settings))
    now = judge_wrapped(
        copy / record.verdict.file, record.verdict, *parts, exported, VerifySettings.of(settings)
    )
    return [f"{now.file}: {now.reason}"] if now.reason else []


def _wrap(
    folder: Path,
    checkpoint: Checkpoint,
    exported: Export,
    verified: Verified,
    file: str,
    reading: FrontSettings,
    settings: VerifySettings,
) -> Wrapped:
    from onnxship.wrap.gate import judge_wrapped
    from onnxship.wrap.graph import save_wrapped

    front, ending, kept = _parts(checkpoint, exported, verified.folder, reading)
    wrapped = next(verdict for verdict in verified.verdicts if verdict.file == file)
    path = folder / raw_input_file(wrapped.graph)
    inputs, outputs = save_wrapped(verified.folder / file, front.write, ending.write, kept, path)
    record = RawInputFile(
        verdict=judge_wrapped(path, wrapped, front, ending, kept, exported, settings),
        wraps=file,
        inputs=inputs,
        outputs=outputs,
        sample_rate=getattr(ending.predictor, "rate", None),
        extensions=front.operators and version("onnxruntime-extensions"),
    )
    return Wrapped(record=record, files=hash_folder(folder, checksum))


def _parts(
    checkpoint: Checkpoint, exported: Export, release: Path, settings: FrontSettings
) -> tuple[Front, Ending, list[str]]:
    """With the model's outputs that the file keeps. Only the export could tell what this refuses."""
    from onnxship.verify.raw_input import open_predictor
    from onnxship.wrap.endings import ending_of

    task, predictor = open_task(checkpoint.files, settings), open_predictor(release, files={})
    front = _front_of(task, exported.max_length)
    if type(predictor) is not (task.head.predictor or task.reader.predictor):
        raise front.unfit("it reads the model's outputs in a way of its own")
    if not any(vector.public for vector in exported.raw_vectors()):
        raise cannot("prove its file, since the model's own library gives no answer here")
    every = read_case(exported.cases(settings.name).paths("held-out")[0]).expected
    return (
        front,
        ending_of(predictor),
        [task.measure.output] if isinstance(predictor, TextEmbedder) else list(every),
    )


def _try_front(checkpoint: Checkpoint, settings: FrontSettings) -> None:
    from onnxship.wrap.endings import ENDINGS

    task = open_task(checkpoint.files, settings)
    predictor, is_text = task.head.predictor, task.reader.modality == "text"
    gives_vectors = predictor in (None, TextEmbedder) and isinstance(measure := task.measure, Embeddings)
    if not (gives_vectors or (predictor and issubclass(predictor, tuple(ENDINGS)))):
        raise cannot(f"wrap this model for {task.name}. It takes classifiers, embedders, detectors and CTC")
    if gives_vectors and is_text and not getattr(measure, "pooled", False):
        raise cannot("wrap a text encoder that has no pooling module")
    if is_timm(task.head.config):
        raise cannot("express the transforms of a timm model")
    _front_of(task, task.reader.max_length).check(settings.opset)


def _front_of(task: HubTask, max_length: int | None) -> Front:
    from onnxship.wrap.pictures import PictureFront
    from onnxship.wrap.sound import SoundFront
    from onnxship.wrap.text import TextFront

    if task.reader.modality == "text":
        return TextFront(task, max_length)
    return PictureFront(task) if task.reader.modality == "image" else SoundFront(task)
