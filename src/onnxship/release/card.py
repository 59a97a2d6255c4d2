"""The release's README.md."""

from __future__ import annotations

from jinja2 import Environment, PackageLoader, StrictUndefined

from onnxship.manifest import Manifest
from onnxship.release import tables
from onnxship.release.evidence import describe_evidence
from onnxship.release.readme import compose_readme
from onnxship.steps.records import Usage
from onnxship.task_types import BY_NAME


def model_card(manifest: Manifest, usage: Usage | None, *, trust_remote_code: bool) -> str:
    templates = Environment(
        loader=PackageLoader("onnxship.release"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["markdown"] = _markdown
    card = templates.get_template("card.md.jinja").render(
        manifest=manifest,
        usage=usage,
        trust=", trust_remote_code=True" if trust_remote_code else "",
        evidence=describe_evidence(manifest.evidence),
        tables=tables,
    )
    source = manifest.source
    metadata = {
        "license": source.license,
        "base_model": source.name if source.revision else None,
        "pipeline_tag": manifest.task if manifest.task in BY_NAME else None,
        "tags": ["onnx", "onnxship"],
    }
    return compose_readme({key: value for key, value in metadata.items() if value}, card)


def _markdown(table: tables.Table) -> str:
    lines = [list(table[0]), ["---"] * len(table[0]), *(row.values() for row in table)]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
