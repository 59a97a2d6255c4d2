"""What a reader asks first: which file to use, what it gains and loses, and what to do about a miss."""

from collections.abc import Mapping

from onnxship.core.manifest import Evidence, Figure, GraphRecord, Manifest, Verdict
from onnxship.core.variants import VARIANTS
from onnxship.gate import wording
from onnxship.gate.verdict import main_figure
from onnxship.release.tables import describe_timing, first_on_labels, megabytes, milliseconds

IN_BRIEF = ("Size", "Speed over fp32", "Accuracy")


def recommended(graph: GraphRecord) -> Verdict:
    return next(verdict for verdict in graph.variants if verdict.file == graph.recommended)


def facts(graph: GraphRecord, manifest: Manifest) -> dict[str, str]:
    """About the graph's recommended file, under their headings."""
    verdict, evidence = recommended(graph), manifest.evidence
    runtimes = [it.name for it in manifest.runtimes if verdict.runtimes[it.runner].outcome == verdict.outcome]
    found = "passed its checks" if verdict.passed else "is unproven, though within its limits"
    return {
        "Speed": _speed(verdict, graph, manifest),
        "Size": _size(verdict, graph.variants[0]),
        "Accuracy": _loss(graph, evidence.reference),
        "Runtime": f"It {found} in {', '.join(runtimes) or 'ONNX Runtime'}.",
        "Evidence": _evidence(graph, evidence),
    }


def unproven_recommendations(manifest: Manifest) -> list[str]:
    return [graph.recommended for graph in manifest.graphs if recommended(graph).outcome == "unproven"]


def in_a_line(manifest: Manifest) -> str:
    return " ".join([what_to_use(manifest, _in_brief(manifest)), *name_left_out(manifest)])


def what_to_use(manifest: Manifest, cells: Mapping[str, str]) -> str:
    """The recommended files, with the cells of `IN_BRIEF` and any doubt about them."""
    size, speed, accuracy = (cells[name] for name in IN_BRIEF)
    is_timed = any(recommended(graph).timing for graph in manifest.graphs)
    is_fp32 = all(recommended(graph) is graph.variants[0] for graph in manifest.graphs)
    figures = [size, f"{speed} the speed of fp32", accuracy] if is_timed and not is_fp32 else [size, accuracy]
    use = f"Use {' and '.join(manifest.recommended_files)}: {', '.join(figures)}."
    evidence = manifest.evidence
    if unproven := [it.file for it in manifest.verdicts if it.released and it.outcome == "unproven"]:
        return f"{use} Unproven, for too few real rows: {' and '.join(unproven)}."
    if wording.weak_evidence(evidence):
        return f"{use} The evidence is weak."
    if any(wording.too_few_rows(recommended(graph), evidence) for graph in manifest.graphs):
        return f"{use} On only {evidence.held_out} rows, it may have passed by chance."
    return use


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
    return " ".join([*where, *wording.what_missed(verdict, manifest.evidence.reference), *_promise(verdict)])


def against_the_last(manifest: Manifest, last: Manifest | None) -> dict[str, str]:
    """A night's cells for one model. A figure that moved has the last release's beside it."""
    now, before = _in_brief(manifest), _in_brief(last or manifest)
    return {
        name: cell if cell == before[name] else f"{cell} (was {before[name]})" for name, cell in now.items()
    }


def _in_brief(manifest: Manifest) -> dict[str, str]:
    """The size of all recommended files, and the speed and the main figure of each."""
    speeds, figures = [], []
    for graph in manifest.graphs:
        own, plain, main = recommended(graph).timing, graph.variants[0].timing, _lossy_figure(graph)
        name = f"{graph.name} " if len(manifest.graphs) > 1 else ""
        speeds.append(f"{name}{plain.p50_ms / own.p50_ms:.1f}x" if plain and own else "")
        figures.append(name + (f"{main.name} {wording.number(main, main.value)}" if main else "exact"))
    size = megabytes(sum(recommended(graph).size_bytes or 0 for graph in manifest.graphs))
    return dict(zip(IN_BRIEF, (size, ", ".join(speeds), ", ".join(figures)), strict=True))


def _loss(graph: GraphRecord, reference: str) -> str:
    main, figures = _lossy_figure(graph), graph.together or recommended(graph).figures
    # A cosine says little about what a search would find.
    found = [figure for figure in figures if figure.name == "neighbours_kept"]
    told = [main, *found[:1]] if main else []
    sentences = [] if main else [f"It gives {reference}'s answers, up to the rounding of floats."]
    sentences += [wording.in_a_sentence(figure, reference) for figure in (*told, *first_on_labels(figures))]
    if graph.together:
        sentences.append("This is together with the recommended files that feed it.")
    return " ".join(sentences)


def _evidence(graph: GraphRecord, evidence: Evidence) -> str:
    """A figure may count other things than rows, such as their tokens or both texts of a pair."""
    mains = (main_figure(it.figures) for it in graph.variants if VARIANTS[it.variant].lossy)
    others = [it for it in mains if it and it.unit != "rows" and it.count != evidence.held_out]
    counts = [f"The checked rows give {wording.samples(it)} to compare." for it in others[:1]]
    doubts = wording.too_few_rows(recommended(graph), evidence)
    return " ".join([wording.describe_evidence(evidence), *counts, *doubts])


def _lossy_figure(graph: GraphRecord) -> Figure | None:
    """Of the recommended file, behind those that feed it. None if all of them are exact."""
    verdict = recommended(graph)
    return main_figure(graph.together or (verdict.figures if VARIANTS[verdict.variant].lossy else []))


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
