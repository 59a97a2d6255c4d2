"""Releases that wait for a review. The title names the ingredients, so that each is proposed once."""

from huggingface_hub import Discussion, HfApi

from onnxship.hub.published import Published


def find_pull_request(api: HfApi, repo: str, title: str, *statuses: str) -> Discussion | None:
    """Only one of this account's counts: in a public repo, anyone can open one under any title."""
    alike = [
        found
        for found in api.get_repo_discussions(repo, discussion_type="pull_request")
        if found.title == title and found.status in statuses
    ]
    account = api.whoami().get("name") if alike else None
    ours = [found for found in alike if found.author == account]
    return max(ours, key=lambda found: found.num, default=None)


def proposed(api: HfApi, repo: str, number: int, *, changed: bool) -> Published:
    commit = api.model_info(repo, revision=f"refs/pr/{number}").sha
    assert commit
    url = f"{api.endpoint}/{repo}/discussions/{number}"
    return Published(repo=repo, commit=commit, url=url, changed=changed, pull_request=number)
