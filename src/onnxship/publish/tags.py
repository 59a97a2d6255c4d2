"""Each release has one tag, named from its manifest. So tagging it again, or after a rollback, is safe."""

import json
from http import HTTPStatus

from huggingface_hub.errors import HfHubHTTPError

from onnxship.core.hashing import hash_value
from onnxship.core.manifest import README
from onnxship.hub.published import Published
from onnxship.hub.tree import Tree
from onnxship.publish.ownership import parse_record

PREFIX = "release-"


def tag_of(tree: Tree) -> str:
    """From the manifest as it was written: a later version of our model may fill in more fields."""
    assert tree.manifest_text
    record = json.loads(tree.manifest_text)
    record["files"].pop(README, None)
    return f"{PREFIX}{str(record.get('created'))[:10]}-{hash_value(record)[:8]}"


def release_tags(tree: Tree) -> list[str]:
    return [tag.name for tag in tree.api.list_repo_refs(tree.repo).tags if tag.name.startswith(PREFIX)]


def tagged(tree: Tree, *, changed: bool) -> Published:
    """The release at `tree`, which gets its tag if it has none and the token may write."""
    assert tree.commit
    api, repo = tree.api, tree.repo
    tag = tag_of(tree) if parse_record(tree.manifest_text) else None
    if tag and tag not in release_tags(tree):
        try:
            api.create_tag(repo, tag=tag, revision=tree.commit, exist_ok=True)
        except HfHubHTTPError as error:
            if error.response.status_code != HTTPStatus.FORBIDDEN:
                raise
            tag = None  # This token may only open pull requests.
    url = f"{api.endpoint}/{repo}/tree/{tree.commit}"
    return Published(repo=repo, commit=tree.commit, url=url, changed=changed, tag=tag)
