"""Releases that wait for a review. The title names the ingredients, so that each is proposed once."""

from collections.abc import Sequence

from huggingface_hub import Discussion

from onnxship.hub.published import Published
from onnxship.hub.tree import Tree


def find_pull_request(live: Tree, title: str, *statuses: str) -> Discussion | None:
    """Only one of this account's counts: in a public repo, anyone can open one under any title."""
    every = live.api.get_repo_discussions(live.repo, discussion_type="pull_request")
    alike = [found for found in every if found.title == title and found.status in statuses]
    account = live.api.whoami().get("name") if alike else None
    ours = [found for found in alike if found.author == account]
    return max(ours, key=lambda found: found.num, default=None)


def proposed(live: Tree, number: int, *, changed: bool, warnings: Sequence[str] = ()) -> Published:
    repo, commit = live.repo, live.api.model_info(live.repo, revision=f"refs/pr/{number}").sha
    url = f"{live.api.endpoint}/{repo}/discussions/{number}"
    return Published(
        repo=repo, commit=commit, url=url, changed=changed, pull_request=number, warnings=warnings
    )
