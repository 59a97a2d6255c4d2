"""Each file by each runtime, and what a reader must know about the cells that do not say "passed"."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from onnxship.core.manifest import Runtime, Verdict


def runtime_table(verdicts: Sequence[Verdict], runtimes: Sequence[Runtime]) -> list[dict[str, str]]:
    rows = [
        {"File": verdict.file.removeprefix("onnx/")} | {it.name: _cell(verdict, it) for it in runtimes}
        for verdict in verdicts
    ]
    if any(verdict.oldest_runtime for verdict in verdicts):
        for row, oldest in zip(rows, (verdict.oldest_runtime for verdict in verdicts), strict=True):
            row["Oldest ONNX Runtime"] = f"{oldest.release}: {oldest.outcome}" if oldest else ""
    return rows


def runtime_remarks(verdicts: Sequence[Verdict], runtimes: Sequence[Runtime]) -> Iterator[str]:
    yield from _oldest_runtimes(verdicts)
    missing, not_run = defaultdict(list), defaultdict(list)
    for runtime in runtimes:
        if runtime.missing:
            missing[runtime.missing].append(runtime.name)
            continue
        for verdict in (verdict for verdict in verdicts if verdict.released):
            there = verdict.runtimes[runtime.runner]
            if there.outcome == "failed":
                yield f"Do not use {verdict.file} in {runtime.name}: {there.reason}."
            elif there.outcome == "not run":
                not_run[verdict.file, there.reason].append(runtime.name)
    yield from (f"{file} was not run in {_listed(names)}: {why}." for (file, why), names in not_run.items())
    yield from (f"No file was run in {_listed(names)}. {why}" for why, names in missing.items())
    if short := [runtime.name for runtime in runtimes if runtime.spot_check]:
        yield (
            f"With no GPU here, {_listed(short)} had a spot check: on a long input and a few others, a file "
            "must be as close to the reference as it is where it went through the whole gate."
        )


def describe_versions(runtimes: Sequence[Runtime]) -> str:
    return "; ".join(f"{it.name}: {it.version}".removesuffix(": ") for it in runtimes if not it.missing)


def _oldest_runtimes(verdicts: Sequence[Verdict]) -> Iterator[str]:
    needing, untried = defaultdict(list), defaultdict(list)
    for verdict in verdicts:
        if verdict.released and (oldest := verdict.oldest_runtime):
            needing[oldest.release].append(verdict.file)
            if oldest.reason:
                untried[oldest.release, oldest.reason].append(verdict.file)
    for release, files in needing.items():
        yield f"{_listed(files)} {'needs' if len(files) == 1 else 'need'} ONNX Runtime {release} or later."
    for (release, why), files in untried.items():
        yield f"Not run in ONNX Runtime {release}: {_listed(files)}. {why}"


def _cell(verdict: Verdict, runtime: Runtime) -> str:
    outcome = verdict.runtimes[runtime.runner].outcome
    return "passed (spot check)" if outcome == "passed" and runtime.spot_check else outcome


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
