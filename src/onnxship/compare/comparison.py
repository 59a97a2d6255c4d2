"""Judging and timing other tools' files beside the checkpoint and our own fp32 file."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import onnx_ir as ir
from pydantic import BaseModel

from onnxship.benchmark.timing import onnx_files, pytorch_model, time_graph
from onnxship.checkpoint.step import load_checkpoint
from onnxship.compare.adapter import Adapter
from onnxship.core.errors import tolerated
from onnxship.core.graph_files import external_files, read_foreign, variant_of
from onnxship.core.machine import take_turn
from onnxship.core.manifest import Evidence, Machine, Proof, Runtime, Timing, Verdict
from onnxship.core.store import scratch_folder
from onnxship.core.tensors import Models
from onnxship.core.variants import VARIANTS
from onnxship.export.record import Export, ExportSettings
from onnxship.export.step import export
from onnxship.gate.judge import Finding
from onnxship.gate.verdict import LEAST_INPUTS
from onnxship.optimize.record import Optimized
from onnxship.optimize.step import graph_optimize
from onnxship.runtimes.onnx_runtime import LOCAL
from onnxship.runtimes.runner import Runner
from onnxship.settings import Settings
from onnxship.verify.file_set import FileSet
from onnxship.verify.record import VerifySettings
from onnxship.verify.spot_check import check_affordably
from onnxship.verify.verifier import Findings, insist_on_named_limits

OURS = "onnxship's fp32"
NOT_RUN = "name it with --runner to have it run"


class ComparedGraph(BaseModel):
    name: str
    timed_shapes: dict[str, list[int]]
    pytorch: Timing
    files: list[Verdict]
    """Our own fp32 file comes first. `variant` says whose budget a file was held to."""


class Comparison(BaseModel):
    evidence: Evidence
    machine: Machine
    runtimes: list[Runtime]
    graphs: list[ComparedGraph]

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for graph in self.graphs for verdict in graph.files]


@dataclass(frozen=True)
class Entrant:
    """One file for one graph. Among the `files`, our fp32 ones stand in for the model's other graphs."""

    graph: str
    files: dict[str, Path]
    variant: str = "fp32"
    adapter: Adapter | None = None

    def prepare(self, runner: Runner) -> Models:
        """For the benchmark, which times the file alone."""
        load, adapter = onnx_files(runner, self.files), self.adapter
        return lambda graph: adapter.feeding(load(graph)) if adapter and graph == self.graph else load(graph)


def compare(settings: Settings, paths: list[Path]) -> Comparison:
    for path in paths:  # Before the export, which takes far longer.
        read_foreign(path)
    checkpoint = load_checkpoint(settings)
    with scratch_folder() as scratch:
        exported = export(checkpoint, settings)
        ours = graph_optimize(exported, settings.model_copy(update={"variants": ("fp32",)}))
        own, graphs = VerifySettings.of(settings), []
        pytorch = partial(pytorch_model, checkpoint, ExportSettings.of(settings))
        plain, runner = {graph: ours.plain(graph) for graph in ours.graphs}, own.first_runner
        entrants = {
            str(path): _entrant(path, exported, ours, plain, scratch / f"{number}.onnx")
            for number, path in enumerate(paths)
        }
        for graph in dict.fromkeys(entrant.graph for entrant in entrants.values()):
            field = {OURS: Entrant(graph, plain)}
            field |= {name: entrant for name, entrant in entrants.items() if entrant.graph == graph}
            verdicts = [_verdict(name, entrant, exported, own) for name, entrant in field.items()]
            insist_on_named_limits(verdicts, exported, own.budget)
            contenders = {it.file: partial(field[it.file].prepare, runner) for it in verdicts if it.figures}
            with take_turn(alone=True):
                timed = time_graph(exported, graph, contenders, pytorch)
            files = [it.model_copy(update={"timing": timed.variants.get(it.file)}) for it in verdicts]
            graphs.append(
                ComparedGraph(name=graph, timed_shapes=timed.shapes, pytorch=timed.pytorch, files=files)
            )
    runtimes = [it.model_copy(update={"spot_check": it.spot_check and it.required}) for it in own.runtimes]
    return Comparison(evidence=exported.evidence, machine=own.machine, runtimes=runtimes, graphs=graphs)


def _entrant(path: Path, exported: Export, ours: Optimized, plain: dict[str, Path], rest: Path) -> Entrant:
    """The file stands for the graph with which it shares the most names, and the smallest of those."""
    model = read_foreign(path)
    names = {value.name for value in (*model.graph.inputs, *model.graph.outputs)}
    own = {name: {it.name for it in (*graph.inputs, *graph.outputs)} for name, graph in ours.graphs.items()}
    graph = max(own, key=lambda name: (len(own[name] & names), -len(own[name])))
    main_output = exported.pipeline.measures[graph].output
    adapter = Adapter.between(model, path, ir.load(plain[graph]), rest, main_output)
    return Entrant(graph, plain | {graph: path}, variant_of(model), adapter)


def _verdict(name: str, entrant: Entrant, exported: Export, settings: VerifySettings) -> Verdict:
    advisory = [it.runner for it in settings.runtimes if not it.required]
    findings = Findings(settings.runtimes, not_run=dict.fromkeys(advisory, NOT_RUN))
    pipeline, graph, variant = cache(exported.open_pipeline), entrant.graph, entrant.variant
    for runtime in (it for it in settings.runtimes if it.required and not it.missing):
        runner = settings.runners[runtime.runner]
        files = FileSet(graph, variant, entrant.files, runner, exported, pipeline, settings, keeps=False)
        if not runtime.spot_check:
            findings.found[runner.key] = _load(name, entrant, files) or _judge(name, entrant, files)
        elif not findings.overall.reason:
            files.beside_ours, gate = True, findings.found[LOCAL].figures
            unloaded = _load(name, entrant, files) or _load(name, entrant, files.in_ours())
            if found := unloaded or check_affordably(files, gate, must=True):
                findings.found[runner.key] = found
    finding, first = findings.overall, findings.found[settings.first_runner.key]
    path = entrant.files[entrant.graph]
    stored = [path, *(path.parent / it for it in external_files(path))]
    return Verdict(
        graph=entrant.graph,
        variant=entrant.variant,
        file=name,
        outcome=finding.outcome,
        released=finding.reason is None,
        reason=finding.reason,
        figures=(finding if finding.outcome == "unproven" else first).figures,
        runtimes=findings.by_runtime,
        size_bytes=sum(file.stat().st_size for file in stored),
    )


def _load(name: str, entrant: Entrant, files: FileSet) -> Finding | None:
    """Open the file in the set's runner. Gives a finding only if that fails."""
    with tolerated(f"Loading {name}") as outcome:
        model = files.runner.open(entrant.files[entrant.graph])
    if outcome.error:
        return Finding(reason=f"it does not load: {outcome.cause}")
    whole = entrant.adapter.completing(model, files.settings.machine.threads) if entrant.adapter else model
    files.opened[entrant.graph, files.runner.key] = whole
    return None


def _judge(name: str, entrant: Entrant, files: FileSet) -> Finding:
    adapter, exported = entrant.adapter, files.exported
    finding, cases = files.judge(name), exported.cases(entrant.graph)
    if not (adapter and finding.figures):
        return finding
    figures = [figure for figure in finding.figures if figure.output not in adapter.unjudged]
    # Unlike our own float file, this one may hold other weights, and a text meets few rows of a table.
    if not (VARIANTS[entrant.variant].lossy or exported.evidence.synthetic or exported.evidence.exhaustive):
        figures[0].proof = Proof(inputs=len(cases.paths("held-out", "tuning")), inputs_needed=LEAST_INPUTS)
    return Finding.of(figures)
