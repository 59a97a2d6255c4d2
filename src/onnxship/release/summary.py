"""A release in a few figures, each beside that of the release before it: a run's headline, a night's row."""

from typing import NamedTuple

from onnxship.core.manifest import Figure, GraphRecord, Manifest
from onnxship.gate import wording
from onnxship.gate.budget import Budget, drop_figure
from onnxship.release.sentences import lossy_figure, name_left_out, recommended
from onnxship.release.tables import first_on_labels, megabytes

ON_LABELS, FIDELITY, SPEED, SIZE = IN_BRIEF = (
    "On labels",
    "Against the checkpoint",
    "Speed over fp32",
    "Size",
)


class _Cell(NamedTuple):
    value: str = ""
    figure: str = ""
    """The name of what was measured."""

    def __str__(self) -> str:
        return f"{self.figure} {self.value}".strip()

    def beside(self, before: "_Cell", remark: str = "") -> str:
        if not before.value or before == self:
            return str(self)
        was = before.value if before.figure == self.figure else before
        return f"{str(self) or 'not measured'} (was {was}{remark})"


def in_a_line(manifest: Manifest, last: Manifest | None = None) -> str:
    return " ".join([what_to_use(manifest, last), *name_left_out(manifest)])


def what_to_use(manifest: Manifest, last: Manifest | None) -> str:
    """The recommended files, with their figures and any doubt about them."""
    cells = against_the_last(manifest, last)
    is_timed = any(recommended(graph).timing for graph in manifest.graphs)
    is_fp32 = all(recommended(graph) is graph.variants[0] for graph in manifest.graphs)
    speed = f"{cells[SPEED]} the speed of fp32" if is_timed and not is_fp32 else ""
    use = f"Use {' and '.join(manifest.recommended_files)}: "
    use += f"{', '.join(filter(None, [cells[SIZE], speed, cells[FIDELITY]]))}."
    if cells[ON_LABELS]:
        use += f" On labels: {cells[ON_LABELS]}."
    evidence = manifest.evidence
    if unproven := [it.file for it in manifest.verdicts if it.released and it.outcome == "unproven"]:
        return f"{use} Unproven, for too few real rows: {' and '.join(unproven)}."
    if wording.weak_evidence(evidence):
        return f"{use} The evidence is weak."
    if any(wording.too_few_rows(recommended(graph), evidence) for graph in manifest.graphs):
        return f"{use} On only {evidence.held_out} rows, it may have passed by chance."
    return use


def against_the_last(manifest: Manifest, last: Manifest | None) -> dict[str, str]:
    """The `IN_BRIEF` cells of the recommended files. A figure that moved has the `last` one beside it."""
    last = last or manifest
    before = {graph.name: _cells(graph) for graph in last.graphs}
    remarks = {} if _on_the_same_rows(manifest, last) else {ON_LABELS: ", on other rows"}
    columns: dict[str, list[str]] = {ON_LABELS: [], FIDELITY: [], SPEED: []}
    for graph in manifest.graphs:
        for column, cell in _cells(graph).items():
            was = before.get(graph.name, {}).get(column, _Cell())
            if text := cell.beside(was, remarks.get(column, "")):
                columns[column].append(f"{graph.name} {text}" if len(manifest.graphs) > 1 else text)
    size = _size(manifest).beside(_size(last))
    return {column: ", ".join(texts) for column, texts in columns.items()} | {SIZE: size}


def is_worse_on_labels(manifest: Manifest, last: Manifest | None) -> bool:
    """Whether the task's metric fell by more than `metric_drop` allows. On other rows, no fall is certain."""
    if last is None or not _on_the_same_rows(manifest, last):
        return False
    before = {graph.name: on_labels(graph) for graph in last.graphs}
    for graph in manifest.graphs:
        now, was = on_labels(graph), before.get(graph.name)
        if now and was and now.name == was.name and now.value is not None and was.value is not None:
            budget = Budget({}, manifest.settings.get("budget", {}), recommended(graph).variant)
            if not budget.bind(drop_figure(now, was.value)).passed:
                return True
    return False


def _cells(graph: GraphRecord) -> dict[str, _Cell]:
    own, plain = recommended(graph).timing, graph.variants[0].timing
    return {
        ON_LABELS: _cell_of(on_labels(graph)) or _Cell(),
        FIDELITY: _cell_of(lossy_figure(graph)) or _Cell("exact"),
        SPEED: _Cell(f"{plain.p50_ms / own.p50_ms:.1f}x" if plain and own else ""),
    }


def _cell_of(figure: Figure | None) -> _Cell | None:
    return _Cell(wording.number(figure, figure.value), figure.name) if figure else None


def _size(manifest: Manifest) -> _Cell:
    return _Cell(megabytes(sum(recommended(graph).size_bytes or 0 for graph in manifest.graphs)))


def on_labels(graph: GraphRecord) -> Figure | None:
    return next(iter(first_on_labels([*graph.together, *recommended(graph).figures])), None)


def _on_the_same_rows(one: Manifest, other: Manifest) -> bool:
    return one.evidence.fingerprint == other.evidence.fingerprint
