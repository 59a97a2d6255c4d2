"""`report.html`: one file with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from onnxship.core.hashing import hash_value
from onnxship.core.home import home
from onnxship.core.manifest import Manifest
from onnxship.gate.judge import Change
from onnxship.release.card import template
from onnxship.release.chart import chart_of


def html_report(manifest: Manifest, changes: Mapping[str, list[Change]] | None = None) -> str:
    """With `changes`, it quotes the user's rows."""
    return template("report.html.jinja", manifest).render(chart_of=chart_of, changes=changes)


def local_report(folder: Path) -> Path:
    """The copy with the changed rows lies outside the release, where no upload of the folder takes it."""
    return home() / "reports" / f"{folder.name}-{hash_value(folder)[:8]}.html"
