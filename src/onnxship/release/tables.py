"""The manifest as rows of text, for the terminal, the model card and the Prefect artifacts."""

from collections.abc import Iterable, Mapping, Sequence

from onnxship.core.manifest import Figure, Manifest, Recipe, Runtime, Search, Timing, Trial, Verdict
from onnxship.gate import wording
from onnxship.gate.verdict import main_figure

Table = list[dict[str, str]]
FIGURE_COLUMNS = ("Figure", "Measured", "Limit", "Samples", "Note")


def summary_table(manifest: Manifest) -> Table:
    graphs = ((graph.variants, graph.pytorch) for graph in manifest.graphs)
    return file_table(graphs, manifest.evidence.reference)


def file_table(graphs: Iterable[tuple[list[Verdict], Timing]], reference: str) -> Table:
    """One line a file. Each graph has its verdicts, the fp32 one first, and the reference's timing."""
    rows = []
    for verdicts, pytorch in graphs:
        baseline = verdicts[0].timing
        rows += [_file_row(verdict, reference) | _speed(verdict.timing, baseline) for verdict in verdicts]
        rows.append(dict.fromkeys(rows[-1], "") | {"File": reference, **_speed(pytorch, baseline)})
    filled = [column for column in rows[0] if any(row[column] for row in rows)]
    return [{column: row[column] for column in filled} for row in rows]


def verdict_table(verdicts: Iterable[Verdict]) -> Table:
    """One line a figure."""
    rows = []
    for verdict in verdicts:
        head = {"File": verdict.file, "Gate": verdict.outcome}
        for figure in verdict.figures:
            rows.append(head | ({} if figure.is_check else {"Gate": "not judged"}) | _figure_row(figure))
        if not verdict.figures:
            rows.append(head | dict.fromkeys(FIGURE_COLUMNS, "") | {"Note": verdict.reason or ""})
    return rows


def timing_table(verdicts: list[Verdict], pytorch: Timing, reference: str = "PyTorch") -> Table:
    """One graph's benchmark. Its fp32 verdict comes first."""
    baseline = verdicts[0].timing
    timed = [(verdict.file, verdict.timing, verdict.size_bytes) for verdict in verdicts if verdict.timing]
    return [
        {
            "Model": name,
            **_speed(timing, baseline),
            "p95": milliseconds(timing.p95_ms),
            f"vs {reference}": f"{pytorch.p50_ms / timing.p50_ms:.2f}x",
            "Samples/s": f"{timing.samples_per_second:.1f}",
            **_generation(timing),
            "Size": megabytes(size),
            "Load": f"{timing.load_ms / 1000:.2f} s",
            "Peak memory": megabytes(timing.peak_memory_bytes),
            "Runs": str(timing.runs),
        }
        for name, timing, size in (*timed, (reference, pytorch, None))
    ]


def trial_table(search: Search) -> Table:
    """One line a candidate."""
    return [
        {
            "#": str(number),
            "Candidate": trial.name,
            "Speed in the search, over fp32": f"{trial.speedup:.2f}x" if trial.speedup else "",
            "Size": megabytes(trial.size_bytes),
            **{
                title: f"{figure.name} {wording.measured(figure)}" if figure else ""
                for title, figure in (("Main check", trial.main), ("Tightest check", trial.figure))
            },
            "Budget used": "" if trial.budget_used is None else f"{trial.budget_used:.0%}",
            "Outcome": _trial_outcome(trial),
        }
        for number, trial in enumerate(search.trials, start=1)
    ]


def runtime_table(verdicts: Sequence[Verdict], runtimes: Sequence[Runtime]) -> Table:
    """One line a file, and one column a runtime."""
    rows = []
    for verdict in verdicts:
        row, oldest = {"File": verdict.file.removeprefix("onnx/")}, verdict.oldest_runtime
        for runtime in runtimes:
            outcome = verdict.runtimes[runtime.runner].outcome
            is_spot_check = outcome == "passed" and runtime.spot_check
            row[runtime.name] = "passed (spot check)" if is_spot_check else outcome
        if any(it.oldest_runtime for it in verdicts):
            row["Oldest ONNX Runtime"] = f"{oldest.release}: {oldest.outcome}" if oldest else ""
        rows.append(row)
    return rows


def first_on_labels(figures: Sequence[Figure]) -> list[Figure]:
    """The task's main metric, if there are labels."""
    return [figure for figure in figures if figure.reference is not None][:1]


def describe_recipe(recipe: Recipe) -> str:
    parts = [recipe.name, *recipe.passes]
    if recipe.details.get("compensated"):
        parts.insert(1, "GPTQ")
    if count := len(recipe.raised):
        parts.append(f"{count} {'block' if count == 1 else 'blocks'} of layers at higher precision")
    converted = f" It converts {recipe.converted:.0%} of the weights' bytes." if recipe.converted else ""
    return f"Recipe: {', '.join(parts)}.{converted}"


def field_table(fields: Mapping[str, object]) -> Table:
    return [{"Field": name, "Value": " ".join(str(value).split())} for name, value in fields.items()]


def milliseconds(time: float) -> str:
    return f"{time:.3g} ms" if time < 100 else f"{time:,.0f} ms"


def megabytes(size: int | None) -> str:
    if size is None:
        return ""
    decimals = 0 if size > 1e8 else 1 if size > 1e6 else 3
    return f"{size / 1e6:.{decimals}f} MB"


def _file_row(verdict: Verdict, reference: str) -> dict[str, str]:
    main = main_figure(verdict.figures)
    return {
        "File": verdict.file.removeprefix("onnx/"),
        "Gate": _fate(verdict),
        f"Against {reference}": _brief(main) if main else "",
        "On labels": "".join(map(_brief, first_on_labels(verdict.figures))),
        "Size": megabytes(verdict.size_bytes),
    }


def _fate(verdict: Verdict) -> str:
    """A file that passed may still be missing from the release."""
    if verdict.passed and not verdict.released:
        return "left out" if verdict.reason else "not asked for"
    return verdict.outcome


def _generation(timing: Timing) -> dict[str, str]:
    if timing.first_token_ms is None:
        return {}
    cells = {
        "First token": milliseconds(timing.first_token_ms),
        "Tokens/s": f"{timing.tokens_per_second or 0:.1f}",
    }
    return cells | ({"Real-time factor": f"{timing.real_time_factor:.3g}"} if timing.real_time_factor else {})


def _trial_outcome(trial: Trial) -> str:
    if trial.chosen:
        return "chosen"
    if trial.second_choice:
        return "second choice"
    if trial.budget_used is None:
        return "not scored"
    return "fits" if trial.budget_used <= 1 else "over the budget"


def _figure_row(figure: Figure) -> dict[str, str]:
    cells = (
        f"{figure.name} of {figure.output}",
        wording.measured(figure),
        wording.limit(figure) + ("" if figure.passed else ": missed"),
        wording.samples(figure),
        wording.circumstances(figure),
    )
    return dict(zip(FIGURE_COLUMNS, cells, strict=True))


def _brief(figure: Figure) -> str:
    return f"{figure.name} {wording.measured(figure)}, {wording.samples(figure)}"


def _speed(timing: Timing | None, baseline: Timing | None) -> dict[str, str]:
    if timing is None:
        return {"p50": "", "vs fp32": ""}
    ratio = f"{baseline.p50_ms / timing.p50_ms:.2f}x" if baseline else ""
    return {"p50": milliseconds(timing.p50_ms), "vs fp32": ratio}
