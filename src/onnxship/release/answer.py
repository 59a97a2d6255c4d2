"""What a reader asks first: which file to use, what it gains and loses, and what to do about a miss."""

from dataclasses import dataclass

from onnxship.core.manifest import GraphRecord, Manifest, Verdict
from onnxship.core.markdown import as_code, as_text
from onnxship.core.variants import VARIANTS
from onnxship.gate import misses, wording
from onnxship.release.tables import describe_timing, megabytes

IN_BRIEF = ("Size", "Speed over fp32", "Loss")


@dataclass(frozen=True)
class LeftOut:
    file: str
    why: list[str]
    flags: dict[str, str]
    """What to try, each with what it does."""


def recommended(graph: GraphRecord) -> Verdict:
    return next(verdict for verdict in graph.variants if verdict.file == graph.recommended)


def facts(graph: GraphRecord, manifest: Manifest) -> dict[str, str]:
    """About the graph's recommended file, under their headings."""
    verdict, evidence = recommended(graph), manifest.evidence
    passed = [it.name for it in manifest.runtimes if verdict.runtimes[it.runner].outcome == "passed"]
    return {
        "Speed": _speed(verdict, graph, manifest),
        "Size": _size(verdict, graph.variants[0]),
        "Loss": _loss(verdict, evidence.reference),
        "Passed in": f"{', '.join(passed) or 'ONNX Runtime'}.",
        "Evidence": " ".join([wording.describe_evidence(evidence), *wording.too_few_rows(verdict, evidence)]),
    }


def left_out(manifest: Manifest) -> list[LeftOut]:
    return [
        LeftOut(
            verdict.file,
            [*_where(verdict, manifest), *misses.what_missed(verdict, manifest.evidence.reference)],
            misses.things_to_try(verdict, manifest.evidence, manifest.max_length),
        )
        for verdict in manifest.verdicts
        if verdict.reason
    ]


def answer_in_markdown(manifest: Manifest) -> str:
    parts = []
    for graph in manifest.graphs:
        lines = (f"- **{heading}:** {as_text(text)}" for heading, text in facts(graph, manifest).items())
        parts += [f"### Use {as_code(graph.recommended)}", "\n".join(lines)]
    for miss in left_out(manifest):
        parts += [f"### {as_code(miss.file)} was left out", as_text(" ".join(miss.why))]
        if miss.flags:
            tries = (f"- {as_code(flag)} {effect}." for flag, effect in miss.flags.items())
            parts += ["Run again with one of these:", "\n".join(tries)]
    return "\n\n".join(parts)


def against_the_last(manifest: Manifest, last: Manifest | None) -> dict[str, str]:
    """A night's cells for one model. A figure that moved has the last release's beside it."""
    now, before = _in_brief(manifest), _in_brief(last or manifest)
    return {
        name: cell if cell == before[name] else f"{cell} (was {before[name]})" for name, cell in now.items()
    }


def _in_brief(manifest: Manifest) -> dict[str, str]:
    """The size of all recommended files. The last one's speed and loss include the graphs that feed it."""
    graph = manifest.graphs[-1]
    verdict, plain = recommended(graph), graph.variants[0].timing
    main = verdict.figures[0]
    cells = (
        megabytes(sum(recommended(it).size_bytes or 0 for it in manifest.graphs)),
        f"{plain.p50_ms / verdict.timing.p50_ms:.1f}x" if plain and verdict.timing else "",
        f"{main.name} {wording.number(main, main.value)}" if VARIANTS[verdict.variant].lossy else "none",
    )
    return dict(zip(IN_BRIEF, cells, strict=True))


def _where(verdict: Verdict, manifest: Manifest) -> list[str]:
    failed = [it.name for it in manifest.runtimes if verdict.failed_in(it.runner)]
    return [f"It failed in {' and '.join(failed)}."] if failed and len(manifest.runtimes) > 1 else []


def _speed(verdict: Verdict, graph: GraphRecord, manifest: Manifest) -> str:
    if verdict.timing is None:
        return "It was not timed."
    plain, own = graph.variants[0], verdict.timing.p50_ms
    others = {"the fp32 file": plain.timing} if verdict is not plain else {}
    others[manifest.evidence.reference] = graph.pytorch
    ratios = (
        f"{it.p50_ms / own:.2f}x the speed of {name} ({_ms(it.p50_ms)})" for name, it in others.items() if it
    )
    method = describe_timing(graph.timed_shapes, manifest.machine, manifest.runtimes)
    return f"{_ms(own)}, which is {' and '.join(ratios)}. {method}"


def _ms(time: float) -> str:
    return f"{time:.3g} ms" if time < 100 else f"{time:,.0f} ms"


def _size(verdict: Verdict, plain: Verdict) -> str:
    if verdict is plain or not (verdict.size_bytes and plain.size_bytes):
        return f"{megabytes(verdict.size_bytes)}."
    own, whole = megabytes(verdict.size_bytes), megabytes(plain.size_bytes)
    return f"{own}, which is {verdict.size_bytes / plain.size_bytes:.0%} of the fp32 file's {whole}."


def _loss(verdict: Verdict, reference: str) -> str:
    labelled = [figure for figure in verdict.figures if figure.reference is not None][:1]
    if not VARIANTS[verdict.variant].lossy:
        sentences = [f"None: it gives {reference}'s answers, up to the rounding of floats."]
    else:
        sentences = [misses.in_a_sentence(figure, reference) for figure in verdict.figures[:1]]
    return " ".join([*sentences, *(misses.in_a_sentence(figure, reference) for figure in labelled)])
