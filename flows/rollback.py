"""The rollback flow, for the UI. `onnxship rollback` takes the same steps and needs no server."""

from prefect import flow
from prefect.artifacts import create_link_artifact

from onnxship.core.markdown import as_text
from onnxship.flows.lost_runs import mark_alive
from onnxship.release.result import Published
from onnxship.tasks.artifacts import key
from onnxship.tasks.steps import choose_release, restore_release


@flow(name="rollback", flow_run_name="{repo}", persist_result=False)
def rollback(repo: str, to: str = "") -> Published:
    """Make an earlier release the live one, and keep the present one from being published again.

    Args:
        repo: The Hub repo whose release is to be taken back. Example: acme/sentiment-onnx
        to: The tag or commit to restore. If it is empty, the release before the live one is
            restored. `onnxship releases` lists them. Example: release-2026-03-01-3f9c2ab1
    """
    mark_alive()
    commit = choose_release(repo.strip(), to.strip() or None)
    published = restore_release(repo.strip(), commit)
    description = as_text(" ".join(["The release that this rollback restored.", *published.warnings]))
    create_link_artifact(published.url, published.version, key=key("rollback"), description=description)
    return published
