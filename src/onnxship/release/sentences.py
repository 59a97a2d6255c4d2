"""The manifest in sentences: which file to use, what it gains and loses, and what else a reader must know."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnxship.core.manifest import (
    NEW_TOKENS,
    ConsumerVerdict,
    Evidence,
    Figure,
    GraphRecord,
    Machine,
    Manifest,
    RawInputFile,
    Runtime,
    Verdict,
)
from onnxship.core.variants import VARIANTS
from onnxship.gate import wording
from onnxship.gate.verdict import decide, main_figure
from onnxship.release.tables import first_on_labels, megabytes, milliseconds
from onnxship.runtimes.onnx_runtime import LOCAL


def recommended(graph: GraphRecord) -> Verdict:
    return next(verdict for verdict in graph.variants if verdict.file == graph.recommended)


def lossy_figure(graph: GraphRecord) -> Figure | None:
    """Of the recommended file, behind those that feed it. None if all of them are exact."""
    verdict = recommended(graph)
    return main_figure(graph.together or (verdict.figures if VARIANTS[verdict.variant].lossy else []))


def facts(graph: GraphRecord, manifest: Manifest) -> dict[str, str]:
    """About the graph's recommended file, under their headings."""
    verdict = recommended(graph)
    runtimes = [it.name for it in manifest.runtimes if verdict.runtimes[it.runner].outcome == verdict.outcome]
    found = "passed its checks" if verdict.passed else "is unproven, though within its limits"
    return {
        "Speed": _speed(verdict, graph, manifest),
        "Size": _size(verdict, graph.variants[0]),
        "Accuracy": _loss(graph, manifest.evidence),
        "Runtime": f"It {found} in {', '.join(runtimes) or 'ONNX Runtime'}.",
        "Evidence": _evidence(graph, manifest),
    }


def unproven_recommendations(manifest: Manifest) -> list[str]:
    return [graph.recommended for graph in manifest.graphs if recommended(graph).outcome == "unproven"]


def name_left_out(manifest: Manifest) -> list[str]:
    return [
        f"{verdict.file} was left out{', as unproven' if verdict.outcome == 'unproven' else ''}."
        for verdict in manifest.verdicts
        if verdict.reason
    ]


def whose_limits(manifest: Manifest) -> str:
    own = manifest.settings.get("budget")
    return "This run set limits of its own, with --budget." if own else "The limits are onnxship's defaults."


def why_left_out(verdict: Verdict, manifest: Manifest) -> str:
    """Where and by how much the file missed, and what it would have gained."""
    failed = [it.name for it in manifest.runtimes if verdict.failed_in(it.runner)]
    where = [f"It failed in {' and '.join(failed)}."] if failed and len(manifest.runtimes) > 1 else []
    missed = wording.what_missed(verdict, manifest.evidence.reference, manifest.evidence.builtin)
    return " ".join([*where, *missed, *_promise(verdict)])


def changed_answers(manifest: Manifest) -> dict[str, str]:
    """For each file whose answers can be counted, how many of them differ from the reference's."""
    counts: dict[str, str] = {}
    for verdict in manifest.verdicts:
        for figure in verdict.figures:
            if count := wording.count_changed(figure, manifest.evidence.builtin):
                counts.setdefault(verdict.file, count)
    return counts


def what_was_in(folder: Path, manifest: Manifest) -> str:
    built = f"{manifest.created:%Y-%m-%d at %H:%M} UTC"
    return f"As of this run, {folder} had the release of {manifest.source.name} that was built on {built}."


def remarks(manifest: Manifest, *, with_misses: bool = True) -> list[str]:
    """What a reader must know beside the figures. The report has its own place for the files that missed."""
    lines = []
    for graph in manifest.graphs:
        if graph.together:
            found = "pass" if decide(graph.together) == "passed" else "are unproven, and within their limits"
            lines.append(f"The recommended files {found} together: {wording.describe(graph.together[0])}.")
        for verdict in graph.variants:
            if missed := verdict.first_choice:
                lines.append(
                    f"Two candidates were judged for {verdict.file}. "
                    f"The search's first choice, {missed.recipe}, missed: {missed.reason}."
                )
            if missed := verdict.next_rung:
                lines.append(
                    f"{verdict.file} is the last rung that passed. "
                    f"The next, {missed.recipe}, missed: {missed.reason}."
                )
            if verdict.reason and with_misses:
                lines.append(f"{verdict.file} was left out: {verdict.reason}.")
            if with_misses or verdict.file != graph.recommended:
                lines += wording.too_few_rows(verdict, manifest.evidence)
            if not verdict.reason:
                lines += _of_a_kept_file(verdict, graph.variants[0])
    lines += [f"{path} is a copy of {file}." for path, file in manifest.copies.items()]
    if raw := manifest.raw_input:
        lines.append(of_raw_input(raw))
    lines += runtime_remarks(manifest.every_verdict, manifest.runtimes)
    lines += consumer_remarks(manifest)
    if (tested := manifest.tested_length) and tested != manifest.max_length:
        taken = f"up to {manifest.max_length:,} tokens" if manifest.max_length else "any length"
        lines.append(f"The release takes texts of {taken}. The gate tested up to {tested:,}.")
    return [*lines, *manifest.notes, f"Not tested: {'; '.join(manifest.untested)}."]


def of_raw_input(raw: RawInputFile) -> str:
    verdict, main = raw.verdict, main_figure(raw.verdict.figures)
    found = "passed the gate" if verdict.passed else "is within its limits, but unproven"
    figure = f": {wording.describe(main)}" if main else ""
    needs = f" It needs onnxruntime-extensions, and ran with {raw.extensions}." if raw.extensions else ""
    what = f"{verdict.file} goes from raw data to the answer, around {raw.wraps}."
    return f"{what} From raw rows, it {found}{figure}.{needs}"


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
            f"Being emulated, {_listed(short)} had a spot check: on a long input and a few others, a file "
            "must be as close to the reference as it is where it went through the whole gate."
        )


def consumer_remarks(manifest: Manifest) -> Iterator[str]:
    """The tables are about a library's runtime, and these about the library itself."""
    released = {verdict.file for verdict in manifest.verdicts if verdict.released}
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for found in (it for it in manifest.consumers if released.issuperset(it.files)):
        files = "" if found.outcome == "not run" else f"With {_listed(found.files)}, "
        alike[files, _from_raw_input(found)].append(found.name)
    for (files, text), names in alike.items():
        yield f"{files}{_listed(list(dict.fromkeys(names)))} {text}."


def _from_raw_input(found: ConsumerVerdict) -> str:
    why = f": {found.reason}" if found.reason else ""
    inputs = _listed(found.differs_on) if found.differs_on else "them"
    other = f"answered otherwise than {found.against} on {inputs}"
    if found.answer_error is not None:
        other += f" (answer_error up to {found.answer_error:.2g})"
    fault = f"gave no answer{why}" if why else other
    return {
        "passed": f"gave the answers of {found.against} to all {found.inputs} raw inputs",
        "differs": other,
        "failed": f"{fault}. Use ONNX Runtime Web alone",
        "does not load": f"did not load{why}. Use ONNX Runtime Web alone",
        "not run": f"never ran on this release, so there is no example in JavaScript{why}",
    }[found.outcome]


def describe_versions(runtimes: Sequence[Runtime]) -> str:
    return "; ".join(f"{it.name}: {it.version}".removesuffix(": ") for it in runtimes if not it.missing)


def describe_timing(shapes: dict[str, list[int]], machine: Machine, runtimes: Sequence[Runtime]) -> str:
    name, shape = next(iter(shapes.items()))
    more = f" and {shapes[NEW_TOKENS][0]} new tokens" if NEW_TOKENS in shapes else ""
    given = f"an input {name} of shape {shape}"
    if name == "input_ids" and len(shape) == 2:
        given = f"{'one text' if shape[0] == 1 else f'{shape[0]} texts'} of {shape[1]} tokens"
    threads = "one thread" if machine.threads == 1 else f"{machine.threads} threads"
    text = f"Timed with {given}{more}, on {threads} of the CPU {machine.cpu}."
    if (first := next((it for it in runtimes if not it.missing), None)) and first.runner != LOCAL:
        return f"{text} ONNX files ran in {first.name}."
    if machine.provider != "CPU":
        return f"{text} ONNX files ran on {machine.provider}, PyTorch on the CPU."
    return text


def _loss(graph: GraphRecord, evidence: Evidence) -> str:
    reference, builtin = evidence.reference, evidence.builtin
    main, figures = lossy_figure(graph), graph.together or recommended(graph).figures
    # A cosine says little about what a search would find.
    found = [figure for figure in figures if figure.name == "neighbours_kept"]
    told = [main, *found[:1]] if main else []
    sentences = [] if main else [f"It gives {reference}'s answers, up to the rounding of floats."]
    sentences += [wording.in_a_sentence(it, reference, builtin) for it in (*told, *first_on_labels(figures))]
    if graph.together:
        sentences.append("This is together with the recommended files that feed it.")
    return " ".join(sentences)


def _evidence(graph: GraphRecord, manifest: Manifest) -> str:
    """A figure may count other things than rows, such as their tokens or both texts of a pair."""
    evidence = manifest.evidence
    mains = (main_figure(it.figures) for it in graph.variants if VARIANTS[it.variant].lossy)
    others = [it for it in mains if it and it.unit != "rows" and it.count != evidence.held_out]
    counts = [f"The checked rows give {wording.samples(it)} to compare." for it in others[:1]]
    doubts = wording.too_few_rows(recommended(graph), evidence)
    return " ".join([wording.describe_evidence(evidence), *counts, *doubts])


def _promise(verdict: Verdict) -> list[str]:
    """A file that missed is not benchmarked, so only the search can say what it would gain."""
    trials = verdict.recipe.search.trials if verdict.recipe and verdict.recipe.search else []
    speeds = (it.speedup for it in trials if (it.second_choice if verdict.first_choice else it.chosen))
    gains = [f"a size of {megabytes(verdict.size_bytes)}"] if verdict.size_bytes else []
    gains += [f"about {speed:.1f}x the speed of fp32, by the search's estimate" for speed in speeds if speed]
    return [f"It would have had {' and '.join(gains)}."] if gains else []


def _speed(verdict: Verdict, graph: GraphRecord, manifest: Manifest) -> str:
    if verdict.timing is None:
        return "It was not timed."
    plain, own = graph.variants[0], verdict.timing.p50_ms
    others = {"the fp32 file": plain.timing} if verdict is not plain else {}
    others[manifest.evidence.reference] = graph.pytorch
    ratios = (
        f"{it.p50_ms / own:.2f}x the speed of {name} ({milliseconds(it.p50_ms)})"
        for name, it in others.items()
        if it
    )
    method = describe_timing(graph.timed_shapes, manifest.machine, manifest.runtimes)
    fed = f" Where {graph.after} runs in these timings, it is its recommended file." if graph.after else ""
    return f"{milliseconds(own)}, which is {' and '.join(ratios)}. {method}{fed}"


def _size(verdict: Verdict, plain: Verdict) -> str:
    if verdict is plain or not (verdict.size_bytes and plain.size_bytes):
        return f"{megabytes(verdict.size_bytes)}."
    own, whole = megabytes(verdict.size_bytes), megabytes(plain.size_bytes)
    return f"{own}, which is {verdict.size_bytes / plain.size_bytes:.0%} of the fp32 file's {whole}."


def _of_a_kept_file(verdict: Verdict, plain: Verdict) -> Iterator[str]:
    file, recipe, timing = verdict.file, verdict.recipe, verdict.timing
    if recipe and recipe.search and recipe.search.timed_out:
        yield f"The search for {file} ran out of time. --search-seconds gives it more."
    if recipe and recipe.converted and timing and plain.timing and timing.p50_ms > plain.timing.p50_ms:
        yield f"{file} is smaller but slower than fp32 on this CPU."
    for figure in verdict.figures:
        if figure.value is None and VARIANTS[verdict.variant].lossy:
            yield f"The limit on {figure.name} was not applied to {file}: {figure.note}."
    if verdict.outcome == "unproven":
        why = wording.why_unproven(verdict.figures)
        yield f"{file} ships as it was named, or released before. It is unproven, since {why}."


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


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
