"""The pages of a release: its model card, its verdict for Prefect's UI, and `report.html`."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Literal

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from onnxship.core.manifest import Manifest, Verdict
from onnxship.core.markdown import as_code, as_text
from onnxship.core.prune import DAYS_OF_LOGS
from onnxship.export.record import Usage
from onnxship.gate import wording
from onnxship.gate.advice import as_flags, as_keys
from onnxship.gate.judge import MOST_CHANGES, Change
from onnxship.hub.readme import compose_readme
from onnxship.pipelines.registry import PIPELINE_NAMES
from onnxship.release import chart, sentences, tables
from onnxship.release.result import Release
from onnxship.runtimes.browser.transformers_js import card_code
from onnxship.runtimes.targets.web import default_dtypes, offered
from onnxship.settings import Settings

OWN_INPUTS = {"bbox", "pooling_mask"}
"""sentence-transformers makes neither of these."""
WayIn = Literal["command", "form", "catalog"]
"""Where a run got its options, and so where its advice must be followed."""


@cache
def template(name: str, package: str = "onnxship.release") -> Template:
    """Every value is escaped, unless the template marks it as `safe`."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("onnxship.release")]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        autoescape=".html" in name,
        finalize=_escaped if ".md" in name else None,
    )
    templates.filters |= {"markdown": _markdown, "code": _code, "flags": as_flags, "keys": as_keys}
    views = {"chart": chart, "sentences": sentences, "tables": tables, "wording": wording}
    return templates.get_template(name, globals=views)


def model_card(manifest: Manifest, usage: Usage | None, files: Collection[str], settings: Settings) -> str:
    """`files` are those beside the card."""
    trust = ", trust_remote_code=True" if settings.trust_remote_code else ""
    # For the Hub's "Use this model". Without one it may guess transformers, which cannot load the files.
    usual = "sentence-transformers" if "modules.json" in files else "onnx"
    in_js = offered(manifest)
    library = settings.resolved_target.library if in_js else usual
    pipeline = manifest.task if manifest.task in PIPELINE_NAMES else None
    card = template("card.md.jinja").render(
        manifest=manifest,
        usage=usage,
        trust=trust,
        in_js=in_js,
        card_code=card_code,
        repo=settings.hub_repo,
        files=files,
        libraries_can_feed=not OWN_INPUTS & {tensor.name for tensor in manifest.graphs[0].inputs},
        encoder=_sentence_transformers_class(manifest),
        dtypes=default_dtypes(manifest),
    )
    source = manifest.source
    metadata = {
        **source.model_dump(include={"license", "license_name", "license_link"}),
        "library_name": library,
        "base_model": source.name if source.revision else None,
        "pipeline_tag": pipeline,
        "tags": ["onnx", "onnxship"],
    }
    return compose_readme({key: value for key, value in metadata.items() if value}, card)


def _sentence_transformers_class(manifest: Manifest) -> str | None:
    outputs = {tensor.name for tensor in manifest.graphs[0].outputs}
    if manifest.task in ("text-classification", "zero-shot-classification"):
        return "CrossEncoder"
    if manifest.task != "feature-extraction" or "token_embeddings" in outputs:
        return None
    return "SparseEncoder" if "logits" in outputs else "SentenceTransformer"


def _escaped(value: object) -> str:
    return str(value) if isinstance(value, Markup) else as_text(value)


def _code(text: object) -> Markup:
    return Markup(as_code(str(text)))


def _markdown(table: tables.Table) -> Markup:
    lines = [list(table[0]), ["---"] * len(table[0]), *(row.values() for row in table)]
    return Markup("\n".join(f"| {' | '.join(map(as_text, line))} |" for line in lines))


def html_report(manifest: Manifest, changes: Mapping[str, list[Change]] | None = None) -> str:
    """It has no script and nothing to fetch. With `changes`, it quotes the user's rows."""
    return template("report.html.jinja").render(manifest=manifest, changes=changes, most=MOST_CHANGES)


def verdict_page(release: Release, way_in: WayIn = "command", report_address: str | None = None) -> str:
    """It is the record of one run, so it says nothing that a later run or a rollback makes false."""
    manifest, place = release.manifest, as_code(str(release.folder))  # The UI drops a link to a local file.
    if published := release.published:
        which = f"pull request {published.pull_request}" if published.pull_request else published.version
        link = (
            f"[{as_text(published.repo)}]({published.url})" if published.has_page else as_code(published.url)
        )
        place = f"{link}, as {as_text(which)}"
    return template("verdict.md.jinja").render(
        manifest=manifest,
        verdicts=manifest.verdicts,
        release=release,
        place=place,
        way_in=way_in,
        report_address=report_address,
        days=DAYS_OF_LOGS,
    )


def no_release_page(
    model: str,
    remarks: Sequence[str],
    verdicts: Sequence[Verdict] = (),
    live: str = "",
    way_in: WayIn = "command",
) -> str:
    """`live` says which release the run left in place."""
    return template("verdict.md.jinja").render(
        manifest=None, model=model, verdicts=verdicts, why=remarks, live=live, way_in=way_in
    )
