"""A repo's releases as rows of text."""

from __future__ import annotations

from onnxship.core.manifest import Figure
from onnxship.gate import wording
from onnxship.hub.published import PastRelease
from onnxship.release import tables


def history_table(releases: list[PastRelease]) -> tables.Table:
    """One line a release, with the figures of its recommended file."""
    rows = []
    for release in releases:
        manifest, source = release.manifest, release.manifest.source
        verdict = next(verdict for verdict in manifest.verdicts if verdict.file == manifest.recommended)
        labelled = [figure for figure in verdict.figures if figure.reference is not None]
        rows.append(
            {
                "Tag": release.tag,
                "State": "live" if release.live else "held" if release.held else "",
                "Source": f"{source.name} at {(source.revision or source.fingerprint)[:12]}",
                "Recommended": verdict.file.removeprefix("onnx/"),
                "Figures": ", ".join(map(_brief, verdict.figures[:1] + labelled[:1])),
                "Size": tables.megabytes(verdict.size_bytes),
                "p50": f"{verdict.timing.p50_ms:.4g} ms" if verdict.timing else "",
            }
        )
    return rows


def _brief(figure: Figure) -> str:
    return f"{figure.name} {wording.number(figure, figure.value)} ({figure.count} {figure.unit})"
