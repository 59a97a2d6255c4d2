"""The four figures by which a model's releases are followed, and when two of them may be compared."""

import math

from pydantic import BaseModel

from onnxship.core.hashing import hash_value
from onnxship.core.manifest import Figure, GraphRecord, Manifest
from onnxship.gate import wording
from onnxship.release import sentences, tables
from onnxship.release.summary import on_labels


class Reading(BaseModel):
    """One figure of a release's recommended files."""

    name: str
    value: float
    text: str
    higher_is_better: bool
    basis: str
    """A hash of what it was measured on. Two readings compare only if this is the same."""


class Readings(BaseModel):
    metric: Reading | None = None
    """On the data's labels."""
    agreement: Reading | None = None
    """With the checkpoint's own answers."""
    speed: Reading | None = None
    size: Reading | None = None


def readings_of(manifest: Manifest) -> Readings:
    """The size of all graphs, and the other figures of the one that gives the answer."""
    feeding = {graph.after for graph in manifest.graphs}
    graph = next(graph for graph in manifest.graphs if graph.name not in feeding)
    verdict = sentences.recommended(graph)
    figures, readings = graph.together or verdict.figures, Readings()
    if figure := on_labels(graph):
        readings.metric = _of_figure(figure, manifest, figure.higher_is_better)
    # An exact file is judged by its raw outputs, and has the task's own figure without a limit.
    unjudged = (figure for figure in figures if not figure.is_check and figure.reference is None)
    if figure := sentences.lossy_figure(graph) or next(unjudged, None):
        readings.agreement = _of_figure(figure, manifest, figure.at_most is None)
    if timing := verdict.timing:
        name = "median time" if len(manifest.graphs) == 1 else f"median time of {graph.name}"
        text = tables.milliseconds(timing.p50_ms)
        readings.speed = _reading(name, timing.p50_ms, text, False, timing_basis(manifest, graph))
    if size := sum(sentences.recommended(graph).size_bytes or 0 for graph in manifest.graphs):
        readings.size = _reading("size", size, tables.megabytes(size), False, None)
    return readings


def timing_basis(manifest: Manifest, graph: GraphRecord) -> object:
    runner = next((runtime.runner for runtime in manifest.runtimes if not runtime.missing), None)
    machine = manifest.machine
    return machine.cpu, machine.threads, machine.provider, runner, graph.timed_shapes


def _of_figure(figure: Figure, manifest: Manifest, higher_is_better: bool) -> Reading | None:
    text = wording.number(figure, figure.value)
    return _reading(figure.name, figure.value, text, higher_is_better, manifest.evidence.fingerprint)


def _reading(
    name: str, value: float | None, text: str, higher_is_better: bool, basis: object
) -> Reading | None:
    if value is None or not math.isfinite(value):
        return None
    digest = hash_value([name, basis])[:12]
    return Reading(name=name, value=value, text=text, higher_is_better=higher_is_better, basis=digest)
