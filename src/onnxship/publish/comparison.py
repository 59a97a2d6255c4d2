"""How a new release differs from the live one, as its users would notice."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest

from onnxship.core.manifest import VECTORS, Figure, Manifest, Tensor, Verdict
from onnxship.gate import wording
from onnxship.gate.budget import Budget, metric_drop
from onnxship.publish.answers import labels_in
from onnxship.publish.embedding_space import describe_shift, gives_embeddings


@dataclass(frozen=True)
class Side:
    manifest: Manifest
    read: Callable[[str], bytes | None]


@dataclass(frozen=True)
class Change:
    kind: str | None
    """What `--allow` calls it. A change without a kind is only reported."""
    text: str


def compare(live: Side, new: Side, budget: Mapping[str, float]) -> list[Change]:
    return [
        *_interfaces(live.manifest, new.manifest),
        *_label_order(live, new),
        *_lost_files(live.manifest, new.manifest),
        *_metrics(live.manifest, new.manifest, budget),
        *_embedding_space(live, new),
    ]


def _interfaces(live: Manifest, new: Manifest) -> Iterator[Change]:
    """Inputs are fed by name, but outputs are often taken by position."""
    graphs = {graph.name: graph for graph in new.graphs}
    for was in live.graphs:
        if (now := graphs.get(was.name)) is None:
            continue
        for kind, before, after in (
            ("inputs", sorted(map(_signature, was.inputs)), sorted(map(_signature, now.inputs))),
            ("outputs", list(map(_signature, was.outputs)), list(map(_signature, now.outputs))),
        ):
            if before != after:
                yield Change(
                    kind, f"The {kind} of {was.name} were {', '.join(before)} and are now {', '.join(after)}."
                )


def _signature(tensor: Tensor) -> str:
    """What an axis is called does not matter to a caller, only that it may vary."""
    sizes = ", ".join(str(size) if isinstance(size, int) else "any" for size in tensor.shape)
    return f"{tensor.name} ({tensor.dtype} [{sizes}])"


def _label_order(live: Side, new: Side) -> Iterator[Change]:
    quoted = ([f"'{label}'" for label in labels_in(side.read)] for side in (live, new))
    pairs = enumerate(zip_longest(*quoted, fillvalue="absent"))
    if moved := [f"{index} was {was} and is now {now}" for index, (was, now) in pairs if was != now]:
        more = f"; and {len(moved) - 3} more" if len(moved) > 3 else ""
        yield Change("labels", f"The labels changed: {'; '.join(moved[:3])}{more}.")


def _lost_files(live: Manifest, new: Manifest) -> Iterator[Change]:
    reasons = {verdict.file: verdict.reason for verdict in new.verdicts}
    for verdict in live.verdicts:
        if verdict.released and verdict.file not in new.files:
            why = f": {reason}" if (reason := reasons.get(verdict.file)) else ""
            yield Change("variants", f"{verdict.file} would disappear{why}.")


def _metrics(live: Manifest, new: Manifest, budget: Mapping[str, float]) -> Iterator[Change]:
    before = {
        (verdict.file, figure.name, figure.output): figure.value for verdict, figure in _on_labels(live)
    }
    if before and live.evidence.fingerprint != new.evidence.fingerprint:
        yield Change(None, "The live release was scored on other data, so its metrics were not compared.")
        return
    for verdict, now in _on_labels(new):
        was = before.get((verdict.file, now.name, now.output))
        if was is None or now.value is None:
            continue
        fall = metric_drop(was, now.value, higher_is_better=now.higher_is_better)
        drop = now.model_copy(update={"name": "metric_drop", "value": fall, "at_least": None})
        if not (drop := Budget({}, budget, verdict.variant).bind(drop)).passed:
            yield Change(
                "metric",
                f"{now.name} of {verdict.file} went from {wording.number(now, was)} to "
                f"{wording.number(now, now.value)} on the same {now.count} {now.unit}, "
                f"and metric_drop must be {wording.limit(drop)}.",
            )


def _on_labels(manifest: Manifest) -> list[tuple[Verdict, Figure]]:
    released = [verdict for verdict in manifest.verdicts if verdict.released]
    return [
        (verdict, figure)
        for verdict in released
        for figure in verdict.figures
        if figure.reference is not None
    ]


def _embedding_space(live: Side, new: Side) -> Iterator[Change]:
    if gives_embeddings(new.manifest) and (shift := describe_shift(live.read(VECTORS), new.read(VECTORS))):
        yield Change(None, shift)
