"""What a reader must know beside a release's figures, each as a sentence."""

from collections.abc import Iterator

from onnxship.core.manifest import Manifest, Verdict
from onnxship.core.variants import VARIANTS
from onnxship.gate import wording
from onnxship.gate.verdict import decide
from onnxship.release.runtime_table import runtime_remarks


def remarks(manifest: Manifest, *, with_misses: bool = True) -> list[str]:
    """The report and the verdict have their own place for the files that missed."""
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
            if verdict.reason and with_misses:
                lines.append(f"{verdict.file} was left out: {verdict.reason}.")
            if with_misses or verdict.file != graph.recommended:
                lines += wording.too_few_rows(verdict, manifest.evidence)
            if not verdict.reason:
                lines += _of_a_kept_file(verdict, graph.variants[0])
    lines += runtime_remarks(manifest.verdicts, manifest.runtimes)
    if (tested := manifest.tested_length) and tested != manifest.max_length:
        taken = f"up to {manifest.max_length:,} tokens" if manifest.max_length else "any length"
        lines.append(f"The release takes texts of {taken}. The gate tested up to {tested:,}.")
    return [*lines, *manifest.notes, f"Not tested: {'; '.join(manifest.untested)}."]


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
