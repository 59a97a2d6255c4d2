"""`onnxship run --dry-run`: how a run would understand its input, without Prefect and without any model."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import shorten
from typing import Any

from onnxship.checkpoint.record import Checkpoint
from onnxship.checkpoint.saved_model import Preview
from onnxship.core.errors import GateRefused
from onnxship.core.integrity import read_manifest
from onnxship.core.manifest import Evidence, Figure
from onnxship.core.store import NotStored, building_nothing, stored
from onnxship.export.record import ExportSettings, Reference, Trace
from onnxship.export.step import export
from onnxship.gate.budget import Budget
from onnxship.gate.verdict import LEAST_INPUTS_WITH_A_BOUND, proof_on, rows_needed
from onnxship.optimize.step import graph_optimize
from onnxship.pipelines.base.hub_task import HubTask
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.selection import Selection, raw_texts
from onnxship.publish.plan import reasons_to_build
from onnxship.publish.preflight import check_without_model
from onnxship.quantize.step import quantize
from onnxship.release.default_folder import find_default_folder
from onnxship.settings import Settings
from onnxship.verify.step import verify

Findings = Iterator[tuple[str, str]]
"""A topic, and what was found of it."""
LONGEST_QUOTE = 200


class _NotDownloaded(Exception):
    """The checks that are left need the weights."""


def dry_run(settings: Settings) -> dict[str, str]:
    """Raises what the run's first step would, except for the faults that only a loaded model shows."""
    folder = settings.out or find_default_folder(Path("releases").resolve(), settings.source)
    settings = settings.model_copy(update={"out": folder})
    seen, checkpoint = Preview(), None

    def look(preview: Preview) -> None:
        nonlocal seen
        saved = (seen := preview).saved
        if not (saved and all((saved.folder / name).exists() for name in saved.weights)):
            raise _NotDownloaded

    with suppress(_NotDownloaded):
        checkpoint = check_without_model(settings, look)
    findings, files = {"Source": settings.source}, checkpoint or seen.saved
    if files and files.weights:
        findings["Files"] = ", ".join([*files.weights, *files.companions])
    notes = checkpoint.notes if checkpoint else []
    if seen.rows:
        task, selection = seen.rows
        findings |= _of_rows(task, selection, settings)
        notes = notes or list(selection.notes)
    else:
        findings["Rows"] = "every row of the table" if settings.part else "those that the factory makes"
    findings |= _of_destination(checkpoint, settings)
    findings["Store"] = _in_store(checkpoint, settings) if checkpoint else "the weights are not downloaded"
    return findings | ({"Notes": " ".join(notes)} if notes else {})


def _of_rows(task: HubTask, selection: Selection, settings: Settings) -> Findings:
    evidence, samples = selection.evidence, selection.held_out
    yield "Task", task.name
    if settings.data and selection.columns:
        yield "Columns", ", ".join(f"{name} from '{own}'" for name, own in selection.columns.items())
    found = f"{evidence.rows} in {settings.data}" if settings.data else f"{evidence.rows} built-in samples"
    yield "Rows", f"{found}: {evidence.held_out} to judge the files, and {evidence.tuning} to tune them"
    if settings.data:
        sample = next((sample for sample in samples if sample.label is not None), samples[0])
        yield "Sample", f"{sample.where}: {_input_in_words(sample)}"
        is_class = task.head.labels and type(sample.label) is int
        label = task.head.labels[sample.label] if is_class else str(sample.label)
        yield "Its label", shorten(label, LONGEST_QUOTE)
    for variant in settings.derived_variants:
        budget = Budget(task.measure.limits, settings.budget, variant)
        yield f"Enough for {variant}", _whether_enough(evidence, budget)


def _input_in_words(sample: Sample[Any]) -> str:
    if isinstance(sample.input, bytes):
        return f"a file of {len(sample.input):,} bytes"
    if isinstance(sample.input, Path):
        return str(sample.input)
    return shorten(" | ".join(raw_texts(sample).values()) or str(sample.input), LONGEST_QUOTE)


def _whether_enough(evidence: Evidence, budget: Budget) -> str:
    """What the gate would make of a file without a single error on these rows."""
    if evidence.synthetic:
        return "no: made-up samples prove nothing. Pass real ones with --data"
    name, limit = next(item for item in budget.limits.items() if budget.limit(item[0]) is not None)
    rows = evidence.held_out
    flawless = budget.bind(Figure(name=name, output="", value=float(limit.floor), count=rows, unit="rows"))
    proof = proof_on(rows, rows, flawless, budget)
    if proof.suffices:
        return f"yes, unless its {name} comes close to the limit"
    if limit.counted and not limit.one_a_row and rows >= LEAST_INPUTS_WITH_A_BOUND:
        return f"yes, if the rows hold {proof.inputs_needed} words, tokens or boxes between them"
    return f"no: even a flawless file needs about {rows_needed(proof)} distinct rows in all"


def _of_destination(checkpoint: Checkpoint | None, settings: Settings) -> Findings:
    folder, state = settings.folder, "can be written"
    if checkpoint and (last := read_manifest(folder)):
        changes = ", ".join(reasons_to_build(last, checkpoint, settings))
        state = f"holds a release. What has changed since: {changes or 'nothing'}"
    yield "Folder", f"{folder} {state}"
    if settings.hub_repo:
        right = "open a pull request" if settings.pull_request else "publish"
        yield "Hub", f"{settings.push}, {'public' if settings.public else 'private'}: the token may {right}"
    elif settings.push:
        keeping = f", and keeps the last {settings.keep} releases" if settings.keep else ""
        yield "Destination", f"{settings.push} passed its check{keeping}"


def _in_store(checkpoint: Checkpoint, settings: Settings) -> str:
    """The steps themselves are asked, since only they know their keys."""
    if settings.force:
        return "nothing is reused, because of --force"
    own, found = ExportSettings.of(settings), []
    if stored(Trace, own.trace_key(checkpoint, 0)):
        found.append("the traced graph")
    if stored(Reference, own.reference_key(checkpoint)):
        found.append("PyTorch's answers")
    with suppress(NotStored), building_nothing():
        optimized = graph_optimize(exported := export(checkpoint, settings), settings)
        found.append("the optimized graph")
        candidates = quantize(exported, optimized, settings)
        found.append("the search's result")
        with suppress(GateRefused):
            verify(checkpoint, exported, optimized, candidates, settings)
        found.append("the gate's verdicts")
    return f"it has {', '.join(found)}" if found else "it has nothing for this model yet"
