"""The gate's last check: from raw input, a release's folder must answer as the model's own library does.

It runs our own copy of the predictor. A release's predict.py is never run: its JSON only names a class.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
from pydantic import BaseModel

from onnxship.core import progress
from onnxship.core.errors import first_line
from onnxship.core.hashing import checksum
from onnxship.core.manifest import PREDICTOR, Figure, Manifest
from onnxship.core.model_files import companion_files, list_folder, read_json
from onnxship.core.subclasses import subclasses_in
from onnxship.core.tensors import Tensors
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export
from onnxship.gate.answers import Difference, RawVector, as_json, difference
from onnxship.gate.budget import Budget
from onnxship.gate.distance import RMS_TOLERANCE, WrongAnswer
from onnxship.gate.judge import Finding
from onnxship.predict.base import SETTINGS_FILE, Predictor
from onnxship.predict.session import Session
from onnxship.verify.file_set import FileSet

NUDGE, MOST_NUDGES = 3e-5, 12
"""Noise on the outputs, as a share of their size, that is far below what the gate allows an exact file."""
# Another CPU rounds differently, which moves a lossy file about as far again as it is from the library.
HEADROOM, LEAST_LOSSY_TOLERANCE = 3, 0.05
answer_figure = partial(Figure, output=PREDICTOR, unit="raw inputs")


class RawVectors(BaseModel):
    """The part of `test_vectors.json` that goes from raw input to the answer."""

    vectors: list[RawVector] = []
    tolerances: dict[str, float] = {}
    """For each variant, the largest `answer_error` that is still right."""


class RawInputCheck:
    def __init__(self, exported: Export, staged: Path) -> None:
        self._staged, self._graphs = staged, exported.pipeline.graphs_for(exported.graphs[0].name)
        # A release of an earlier onnxship has no predictor, and is judged again without one.
        self._vectors = exported.raw_vectors() if (staged / SETTINGS_FILE).exists() else []
        self.published = RawVectors(vectors=[vector for vector in self._vectors if vector.public])

    def added_to(self, finding: Finding, files: FileSet) -> Finding:
        """The graphs that give an answer are checked together, with the last of them."""
        if not self._vectors or files.graph != self._graphs[-1]:
            return finding
        paths, variant = {graph: files.files[graph] for graph in self._graphs}, files.variant
        threads, lossy = files.settings.machine.threads, VARIANTS[variant].lossy
        measure = partial(differences, self._staged, paths, self._vectors, threads, exact=not lossy)
        # The key has the JSON files already.
        others = {name: checksum(self._staged / name) for name in companion_files(list_folder(self._staged))}
        try:
            found = files.in_ours().kept(measure, [others, lossy], self._graphs)
        except WrongAnswer as wrong:
            none = answer_figure(name="answer_agreement", value=None, count=len(self._vectors), at_least=1)
            return replace(finding, figures=[*finding.figures, none], reason=str(wrong))
        limit = Budget({}, files.settings.budget, variant).limit("answer_error") if lossy else RMS_TOLERANCE
        errors = [it.error for it, vector in zip(found, self._vectors, strict=True) if vector.public]
        usual = median([error for error in errors if error is not None] or [0])
        wanted = float(f"{max(HEADROOM * usual, LEAST_LOSSY_TOLERANCE):.3g}")
        self.published.tolerances[variant] = wanted if lossy else RMS_TOLERANCE
        figures = [*finding.figures, *answer_figures(found, self._vectors, limit, exact=not lossy)]
        return replace(Finding.of(figures), changes=finding.changes)


def check_raw_vectors(folder: Path, manifest: Manifest, record: RawVectors) -> list[str]:
    """What is wrong with a finished release's answers, for each variant of which it has all the files."""
    graphs, problems = read_json(folder / SETTINGS_FILE).get("graphs", []), []
    for variant, tolerance in record.tolerances.items() if record.vectors else ():
        own = (it for it in manifest.verdicts if it.released and it.variant == variant and it.graph in graphs)
        files = {verdict.graph: folder / verdict.file for verdict in own}
        if len(files) < len(graphs) or not files:
            continue
        exact = not VARIANTS[variant].lossy
        try:
            found = differences(folder, files, record.vectors, None, exact=exact)
            figures = answer_figures(found, record.vectors, tolerance, exact=exact)
            problem = None if all(figure.passed for figure in figures) else Finding.of(figures).reason
        except WrongAnswer as wrong:
            problem = str(wrong)
        problems += [f"with its {variant} files, {problem}"] if problem else []
    return problems


def answer_figures(
    found: Sequence[Difference], vectors: Sequence[RawVector], limit: float | None, *, exact: bool
) -> list[Figure]:
    """An exact file must be right on every input. A lossy one has been judged on many more rows than these.

    So it may change a close call here, and only its usual error has a limit.
    """
    against = f"against {' and '.join(dict.fromkeys(vector.library for vector in vectors))}"
    other = [vector.what for vector, it in zip(vectors, found, strict=True) if not it.same]
    agreement = answer_figure(name="answer_agreement", value=1 - len(other) / len(found), count=len(found))
    agreement.at_least = 1 if exact else None
    agreement.note = f"{against}; it differs on {other[0]}" if other else against
    errors = [
        (it.error, vector.what) for vector, it in zip(vectors, found, strict=True) if it.error is not None
    ]
    if not errors:
        return [agreement]
    error = answer_figure(name="answer_error", value=max(errors)[0], count=len(errors), at_most=limit)
    error.note = f"worst on {max(errors)[1]}"
    if not exact:
        error.value, error.note = median(value for value, _ in errors), "the median"
    return [agreement, error]


def differences(
    folder: Path, files: Mapping[str, Path], vectors: Sequence[RawVector], threads: int | None, *, exact: bool
) -> list[Difference]:
    """For each vector. Raises `WrongAnswer` if the predictor does not load, or gives no answer."""
    with _predicting("does not load", folder):
        model = open_predictor(folder, files=files, threads=threads)
    found: list[Difference] = []
    for vector in progress.track(vectors, "from raw input"):
        with _predicting(f"fails on {vector.what}", folder), progress.running_samples():
            if vector.call == "outputs" and not found:  # There must be an answer, though none to compare.
                as_json(model(vector.given, **vector.options))
            first = _difference(model, vector)
            if exact and not _is_right(first) and all(map(_is_right, found)):
                first = next(filter(_is_right, _nudged(model, vector)), first)
            found.append(first)
    return found


def open_predictor(folder: Path, **options: Any) -> Predictor:
    """Our own copy of the class that the release's predict.py calls `Model`."""
    kinds = {kind.__name__: kind for kind in subclasses_in("onnxship.predict", Predictor)}
    if (name := read_json(folder / SETTINGS_FILE).get("predictor")) not in kinds:
        raise ValueError(f"this onnxship has no predictor called {name}")
    return kinds[name](folder, **options)


def _difference(model: Predictor, vector: RawVector) -> Difference:
    call = model if vector.call == "answer" else model.outputs
    found = difference(vector.expected, as_json(call(vector.given, **vector.options)))
    return found._replace(same=found.same and vector.labels in ([], getattr(model, "labels", None)))


def _is_right(found: Difference) -> bool:
    return found.same and (found.error or 0) <= RMS_TOLERANCE


def _nudged(model: Predictor, vector: RawVector) -> Iterator[Difference]:
    """Where two scores tie, float noise picks the word or the label. Other noise picks the library's."""
    random = np.random.default_rng(0)

    def run(session: Session, inputs: Tensors) -> Tensors:
        outputs = plain(session, inputs)
        for name in (name for name in outputs if "logits" in name):
            size = np.median(np.abs(outputs[name]))
            outputs[name] = outputs[name] + random.normal(0, NUDGE * size, outputs[name].shape).astype(
                np.float32
            )
        return outputs

    plain = Session.__call__
    for _ in range(MOST_NUDGES):
        with mock.patch.object(Session, "__call__", run):
            found = _difference(model, vector)
        yield found


@contextmanager
def _predicting(failure: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = first_line(error).replace(f"{folder}/", "").replace(str(folder), "the release")
        raise WrongAnswer(f"{PREDICTOR} {failure}: {cause}") from error
