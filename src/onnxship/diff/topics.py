"""What two releases' manifests and labels say differently. No model is read for it."""

import json
from collections.abc import Iterator

from onnxship.core.manifest import README, RECIPE, REPORT, VECTORS, Manifest, Verdict
from onnxship.diff.record import Difference
from onnxship.diff.sides import OpenRelease
from onnxship.gate import wording
from onnxship.publish.identity import made_of
from onnxship.release import tables
from onnxship.release.readings import timing_basis

Facts = Iterator[tuple[str, str]]
VIEWS = (README, REPORT, RECIPE, VECTORS)
"""These follow from the other files, so they differ whenever anything does."""
HASH_DIGITS = 12


def differences(a: OpenRelease, b: OpenRelease) -> Iterator[Difference]:
    first, second = _topics(a), _topics(b)
    for topic in first:
        before, after = dict(first[topic]), dict(second[topic])
        for name in before | after:
            if before.get(name) != after.get(name):
                yield Difference(topic=topic, name=name, a=before.get(name), b=after.get(name))


def caveats(a: OpenRelease, b: OpenRelease) -> Iterator[str]:
    for release in (release for release in (a, b) if release.altered):
        yield f"Missing from {release.name}, or not what its manifest lists: {', '.join(release.altered)}."
    if a.manifest.evidence.fingerprint != b.manifest.evidence.fingerprint:
        yield "A and B were checked on different rows, so their figures do not compare."
    graphs = zip(a.manifest.graphs, b.manifest.graphs, strict=False)
    if any(timing_basis(a.manifest, one) != timing_basis(b.manifest, other) for one, other in graphs):
        yield "A and B were timed on different machines or inputs, so their times do not compare."


def _topics(release: OpenRelease) -> dict[str, Facts]:
    manifest = release.manifest
    return {
        "source": _source(manifest),
        "settings": ((name, json.dumps(it, ensure_ascii=False)) for name, it in manifest.settings.items()),
        "inputs": _inputs(manifest),
        "outputs": _outputs(manifest),
        "labels": ((f"class {index}", label) for index, label in enumerate(release.labels)),
        "files": ((name, it[:HASH_DIGITS]) for name, it in manifest.files.items() if name not in VIEWS),
        "recipe": _recipes(manifest),
        "figures": _figures(manifest),
    }


def _source(manifest: Manifest) -> Facts:
    yield from {"checkpoint": made_of(manifest.source), "task": manifest.task}.items()
    yield from ((name, it[:HASH_DIGITS]) for name, it in manifest.fingerprints.items() if name != "settings")
    if manifest.source.license:
        yield "license", manifest.source.license
    yield from manifest.libraries.items()


def _inputs(manifest: Manifest) -> Facts:
    for graph in manifest.graphs:
        yield from ((f"{tensor.name} of {graph.name}", tensor.signature) for tensor in graph.inputs)
    if manifest.max_length:
        yield "longest text", f"{manifest.max_length} tokens"


def _outputs(manifest: Manifest) -> Facts:
    """Inputs are fed by name, but outputs are often taken by position."""
    for graph in manifest.graphs:
        yield from (
            (f"output {index} of {graph.name}", it.signature) for index, it in enumerate(graph.outputs)
        )


def _recipes(manifest: Manifest) -> Facts:
    yield "recommended", ", ".join(manifest.recommended_files)
    for verdict in (verdict for verdict in manifest.verdicts if verdict.released):
        if recipe := verdict.recipe:
            yield _short(verdict), tables.describe_recipe(recipe).removeprefix("Recipe: ")
            yield from (
                (f"{_short(verdict)}: {block}", precision) for block, precision in recipe.raised.items()
            )


def _figures(manifest: Manifest) -> Facts:
    for verdict in manifest.every_verdict:
        file = _short(verdict)
        yield f"{file}: gate", f"left out: {verdict.reason}" if verdict.reason else verdict.outcome
        on_labels = [figure for figure in verdict.figures if figure.reference is not None]
        for figure in (*on_labels, *verdict.figures[:1]):
            yield (
                f"{file}: {figure.name}",
                f"{wording.number(figure, figure.value)} on {wording.samples(figure)}",
            )
        if verdict.size_bytes:
            yield f"{file}: size", tables.megabytes(verdict.size_bytes)
        if verdict.timing:
            yield f"{file}: p50", tables.milliseconds(verdict.timing.p50_ms)


def _short(verdict: Verdict) -> str:
    return verdict.file.removeprefix("onnx/")
