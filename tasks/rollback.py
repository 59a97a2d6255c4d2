"""The two steps of a rollback. Unlike the seven, they never wait for a benchmark to end."""

from onnxship.core.child import Child
from onnxship.hub.published import Published
from onnxship.publish import rollback as step
from onnxship.tasks.credentials import hub_credentials
from onnxship.tasks.isolation import step_task


@step_task("choose-release", subject="{repo}")
def choose_release(repo: str, to: str | None) -> str:
    with Child(environment=hub_credentials()) as child:
        return child.call("choosing the release", step.choose_release, repo, to)


@step_task("restore-release", subject="{repo}")
def restore_release(repo: str, commit: str) -> Published:
    with Child(environment=hub_credentials()) as child:
        return child.call("the rollback", step.restore_release, repo, commit)
