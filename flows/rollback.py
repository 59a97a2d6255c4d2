"""The rollback flow, for the UI. `onnxship rollback` takes the same steps and needs no server."""

from contextlib import chdir
from pathlib import Path

from prefect import flow
from prefect.artifacts import create_link_artifact, create_markdown_artifact
from prefect.runtime import flow_run

from onnxship.core.credentials import has_secret
from onnxship.core.errors import BadInput
from onnxship.core.home import catalog_path, output_root
from onnxship.core.markdown import as_code, as_text
from onnxship.core.paths import nearest_existing
from onnxship.flows.lost_runs import mark_alive
from onnxship.release.result import Published
from onnxship.settings.destination import POINTER, kind_of, parse_destination
from onnxship.tasks.artifacts import key
from onnxship.tasks.status import renew_status
from onnxship.tasks.steps import choose_release, restore_release


def _run_name() -> str:
    given = flow_run.parameters["repo"].strip()
    return "rollback" if has_secret(given) else given


def destination_in_form(given: str) -> str:
    """A relative folder starts at the catalog or, as in the on-demand form, at the output root."""
    names = []
    for start in (catalog_path().parent, output_root()):
        with chdir(nearest_existing(start)):
            names.append(parse_destination(given))
    used = {name for name in names if kind_of(name) == "folder" and Path(name, POINTER).exists()}
    if len(used) > 1:
        raise BadInput(f"Both {' and '.join(names)} have releases. Give the whole path of the one you mean.")
    return used.pop() if used else names[0]


@flow(name="rollback", flow_run_name=_run_name, persist_result=False)
def rollback(repo: str, to: str = "") -> Published:
    """Make an earlier release the live one, and keep the present one from being published again.

    Args:
        repo: The destination whose release is to be taken back, as the catalog's `push` names it: a folder,
            a bucket, a model in MLflow or a Hub repo. Example: ./shipped/sentiment
        to: The tag or version to restore. If it is empty, the release before the live one is
            restored. `onnxship releases` lists them. Example: release-2026-03-01-3f9c2ab1
    """
    mark_alive()
    name = destination_in_form(repo)
    published = restore_release(name, choose_release(name, to.strip() or None))
    about = as_text(" ".join(["The release that this rollback restored.", *published.warnings]))
    if published.has_page:
        create_link_artifact(published.url, published.version, key=key("rollback"), description=about)
    else:
        text = f"{as_text(published.version)}, in {as_code(published.url)}"
        create_markdown_artifact(text, key=key("rollback"), description=about)
    if catalog_path().is_file():
        renew_status()
    return published
