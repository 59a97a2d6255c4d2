"""A raw-input file against the answers of the model's own library, in the gate and in `onnxship verify`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxship.core.errors import first_line
from onnxship.core.manifest import Figure, RawInputFile
from onnxship.core.tensors import Model, Tensors
from onnxship.core.variants import VARIANTS
from onnxship.gate.answers import Difference, RawVector, as_json, difference
from onnxship.gate.distance import RMS_TOLERANCE, WrongAnswer
from onnxship.gate.judge import Finding
from onnxship.predict.picture import PictureModel, open_picture
from onnxship.predict.sound import SoundModel
from onnxship.runtimes.onnx_runtime import OnnxRuntime, extensions_library
from onnxship.verify.raw_input import RawVectors, answer_figures, open_predictor
from onnxship.wrap.endings import Ending, ending_of
from onnxship.wrap.pictures import IMAGE
from onnxship.wrap.sound import SAMPLES
from onnxship.wrap.text import TEXT


class Answered(NamedTuple):
    vector: RawVector
    found: Difference
    ends_alike: bool
    """Whether its answer is what predict.py makes of the same outputs, as even a lossy file's must be."""


def answer_vectors(model: Model, ending: Ending, vectors: Sequence[RawVector]) -> list[Answered]:
    """Raises `WrongAnswer` if the file gives none. It hears a recording whole, and not in chunks."""
    answered = []
    for vector in (it for it in vectors if "chunk_length_s" not in it.options):
        try:
            outputs = model(raw := _decoded(vector.given, ending.predictor))
            answer = as_json(ending.read(outputs, vector.options))
            usual = as_json(ending.by_predictor(outputs, raw, vector.options))
        except MemoryError:
            raise
        except Exception as error:
            raise WrongAnswer(f"it fails on {vector.what}: {first_line(error)}") from error
        expected, actual = vector.expected, answer
        if vector.call == "outputs":
            actual = as_json({name: it for name, it in outputs.items() if name in expected})
        if isinstance(expected, dict):  # The file gives no times for its words, and no vector for each token.
            expected = {name: it for name, it in expected.items() if name in actual}
        last_step = difference(usual, answer)
        ends_alike = last_step.same and (last_step.error or 0) <= RMS_TOLERANCE
        answered.append(Answered(vector, difference(expected, actual), ends_alike))
    return answered


def figures_of(answered: list[Answered], file: str, limit: float | None, *, exact: bool) -> list[Figure]:
    vectors, found, alike = zip(*answered, strict=True)
    share = sum(alike) / len(alike)
    ending = Figure(name="ending_agreement", output=file, value=share, count=len(alike), unit="raw inputs")
    ending.at_least, ending.note = 1, "against the last step of predict.py"
    figures = answer_figures(found, vectors, limit, exact=exact)
    return [*(figure.model_copy(update={"output": file}) for figure in figures), ending]


def check_wrapped(folder: Path, record: RawInputFile, published: RawVectors) -> list[str]:
    """What is wrong with the answers of a finished release's raw-input file."""
    file, variant = record.verdict.file, record.verdict.variant
    runner = OnnxRuntime(threads=0, operators=extensions_library() if record.extensions else None)
    try:
        model, ending = runner.open(folder / file), ending_of(open_predictor(folder, files={}))
        answered = answer_vectors(model, ending, published.vectors)
    except Exception as error:
        return [f"{file} does not answer: {first_line(error)}"]
    figures = figures_of(answered, file, published.tolerances[variant], exact=not VARIANTS[variant].lossy)
    return [reason] if (reason := Finding.of(figures).reason) else []


def _decoded(given: Any, predictor: Any) -> Tensors:
    """What is left to the caller: decoding a file, to upright RGB or to mono at the model's rate."""
    if isinstance(predictor, PictureModel):
        return {IMAGE: np.asarray(open_picture(predictor, given))}
    if isinstance(predictor, SoundModel):
        return {SAMPLES: np.concatenate(list(predictor.blocks(given)))}
    first, second = predictor.texts_in(given)
    return {TEXT: np.array([first, second] if second else [first])}
