"""The seven steps, that of `--raw-input`, and the two of a rollback, as Prefect tasks."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from prefect import get_run_logger

from onnxship.benchmark import step as benchmark_step
from onnxship.benchmark.record import Benchmark
from onnxship.checkpoint.record import Checkpoint
from onnxship.core.child import Child
from onnxship.core.errors import OutsideFault
from onnxship.core.manifest import Verdict
from onnxship.export import step as export_step
from onnxship.export.record import Export
from onnxship.optimize import step as optimize_step
from onnxship.optimize.record import Optimized
from onnxship.publish import rollback
from onnxship.publish import step as publish_step
from onnxship.publish.plan import ReleasePlan, make_plan
from onnxship.publish.preflight import load_and_plan
from onnxship.quantize import step as quantize_step
from onnxship.quantize.record import Candidates
from onnxship.release.copies import check_after_export
from onnxship.release.result import Published
from onnxship.settings import Settings
from onnxship.tasks.isolation import isolated, step_task, stored_credentials, will_be_retried
from onnxship.verify import step as verify_step
from onnxship.verify.record import Verified
from onnxship.wrap import step as wrap_step
from onnxship.wrap.record import Wrapped


@step_task("load-checkpoint")
def load_checkpoint(settings: Settings) -> tuple[Checkpoint, ReleasePlan]:
    """Check the destinations, pin the checkpoint's files, and see what changed since the last release."""
    checkpoint, plan = isolated(load_and_plan, settings=settings)
    state = "needs no new release" if plan.standing else "will be exported"
    _log([f"{checkpoint.source.name} is a model for {checkpoint.task}, and {state}"])
    return checkpoint, plan


@step_task("export")
def export(checkpoint: Checkpoint, settings: Settings) -> Export:
    """Record PyTorch's answers and trace the fp32 graphs."""
    exported = isolated(export_step.export, checkpoint, settings=settings)
    check_after_export(exported, settings)
    _log(f"{it.name} has {it.parameters:,} parameters, from {it.exporter}" for it in exported.graphs)
    return exported


@step_task("plan-again")
def plan_again(checkpoint: Checkpoint, exported: Export, settings: Settings) -> ReleasePlan:
    """With PyTorch's answers, see whether the last release passes today's gate, or this model is held."""
    plan = isolated(make_plan, checkpoint, exported, settings=settings)
    _log([f"The last release is {plan.standing.status}" if plan.standing else "A new release is needed"])
    return plan


@step_task("graph-optimize")
def graph_optimize(exported: Export, settings: Settings) -> Optimized:
    """Clean and fuse the graphs."""
    optimized = isolated(optimize_step.graph_optimize, exported, settings=settings)
    _log(f"Passes for {name}: {', '.join(it.passes) or 'none'}" for name, it in optimized.graphs.items())
    return optimized


@step_task("quantize")
def quantize(
    exported: Export, optimized: Optimized, settings: Settings, missed: Sequence[Verdict] = ()
) -> Candidates:
    """Make one candidate for each variant."""
    try:
        made = isolated(
            partial(quantize_step.quantize, missed=missed), exported, optimized, settings=settings
        )
    except OutsideFault as fault:
        if will_be_retried(fault) or quantize_step.is_required(exported, settings):
            raise
        made = quantize_step.without_candidates(exported, str(fault), settings)
    _log(f"{it.file}: {it.problem or (it.recipe and it.recipe.name)}" for it in made.candidates)
    _log(note.rstrip(".") for note in made.notes)
    return made


@step_task("verify")
def verify(
    checkpoint: Checkpoint,
    exported: Export,
    optimized: Optimized,
    candidates: Candidates,
    kept: tuple[str, ...],
    settings: Settings,
) -> Verified:
    """The gate: hold every file to PyTorch's answers."""
    step = partial(verify_step.verify, kept=kept)
    verified = isolated(step, checkpoint, exported, optimized, candidates, settings=settings)
    _log(f"{it.file} {f'is left out: {it.reason}' if it.reason else it.outcome}" for it in verified.verdicts)
    return verified


@step_task("verify")
def verify_together(exported: Export, verified: Verified, files: list[str], settings: Settings) -> Verified:
    """The gate again, for files of different variants that would be recommended as a set."""
    return isolated(verify_step.verify_together, exported, verified, files, settings=settings)


@step_task("benchmark")
def benchmark(checkpoint: Checkpoint, exported: Export, verified: Verified, settings: Settings) -> Benchmark:
    """Time the files that passed, with no other step on the machine."""
    timed = isolated(
        benchmark_step.benchmark, checkpoint, exported, verified, settings=settings, turn="alone"
    )
    _log(f"Use {graph.file}" for graph in timed.graphs.values())
    return timed


@step_task("raw-input")
def wrap(
    checkpoint: Checkpoint, exported: Export, verified: Verified, timed: Benchmark, settings: Settings
) -> Wrapped:
    """Put preprocessing and the last step around the recommended file, and that through the gate."""
    wrapped = isolated(wrap_step.wrap, checkpoint, exported, verified, timed, settings=settings)
    _log([f"{wrapped.record.verdict.file} {wrapped.record.verdict.outcome}"])
    return wrapped


@step_task("publish")
def publish(folder: Path, exported: Export, settings: Settings) -> Published:
    """Compare with the live release, then publish. A second try never makes a second release."""
    published = isolated(publish_step.publish_release, folder, exported, settings=settings, turn=None)
    _log([f"The release is at {published.url}"])
    return published


@step_task("choose-release", subject="{name}")
def choose_release(name: str, to: str | None) -> str:
    """Unlike the seven steps, a rollback never waits for a benchmark to end."""
    with Child(environment=stored_credentials()) as child:
        return child.call("choosing the release", rollback.choose_release, name, to)


@step_task("restore-release", subject="{name}")
def restore_release(name: str, version: str) -> Published:
    with Child(environment=stored_credentials()) as child:
        return child.call("the rollback", rollback.restore_release, name, version)


def _log(findings: Iterable[str]) -> None:
    """What the step found, in one line."""
    if line := ". ".join(findings):
        get_run_logger().info("%s.", line)
