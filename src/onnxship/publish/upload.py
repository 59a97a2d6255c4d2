"""Publish a release folder as one commit.

Every call plans from what the repo holds now, so calling again after any fault is safe.
"""

import json
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from onnxship.core.errors import BadInput, OutsideFault, TransientFault
from onnxship.core.integrity import refuse_newer_format
from onnxship.core.manifest import MANIFEST, README
from onnxship.hub.access import cannot_write, check_destination, check_visibility, find_repo
from onnxship.hub.client import hub_api
from onnxship.hub.faults import translated_errors
from onnxship.hub.published import Published
from onnxship.hub.readme import carry_over, decode_readme
from onnxship.hub.tree import Content, Tree
from onnxship.publish.ownership import Record, parse_record, retired_files
from onnxship.publish.pull_requests import find_pull_request, proposed
from onnxship.publish.review import Review
from onnxship.publish.tags import tagged


def upload_release(
    folder: Path,
    repo: str,
    *,
    public: bool,
    message: str,
    pull_request: bool = False,
    review: Callable[[Tree], Review] = lambda live: Review(),
) -> Published:
    """Make the main branch of `repo` hold the release in `folder`, read its hashes back, and tag it.

    `review` sees the very commit that ours will follow, so nothing can slip in between.
    """
    manifest, release = _read_release(folder)
    check_destination(repo, public=public, pull_request=pull_request)
    with translated_errors(f"publish to {repo}", denied=cannot_write(repo)):
        api = hub_api()
        live = Tree(api, repo, _open_repo(api, repo, public=public))
        refuse_newer_format(live.manifest_text, MANIFEST)
        live_manifest = parse_record(live.manifest_text) or {"files": {}}
        wanted = release | _keep_users_text(folder, manifest, live.read(README), repo)

        if set(live.lacks(wanted)) <= {MANIFEST} and _same_release(live_manifest, manifest):
            return tagged(live, changed=False)
        if pull_request and (waiting := find_pull_request(api, repo, message, "open", "draft")):
            return proposed(api, repo, waiting.num, changed=False)

        found = review(live)
        if live.manifest:  # A merged pull request, or a run that died after its commit, left no tag.
            tagged(live, changed=False)
        wanted |= found.files
        retired = retired_files(live, wanted)
        commit = api.create_commit(
            repo,
            [
                *(CommitOperationDelete(path, is_folder=False) for path in retired),
                *(CommitOperationAdd(path, wanted[path].source) for path in live.lacks(wanted)),
            ],
            commit_message=message,
            commit_description="\n".join(found.warnings),
            parent_commit=live.commit,
            create_pr=pull_request,
        )
        stored = Tree(api, repo, commit.oid)
        if wrong := stored.lacks(wanted):
            # Wrong files must not stay live, and the retry replaces them. It would not mend a pull request.
            raise (OutsideFault if pull_request else TransientFault)(
                f"Commit {commit.oid[:8]} of {repo} is {'proposed' if pull_request else 'live'}, but differs "
                f"from the release in {', '.join(wrong)}. Check that no .gitignore in the repo excludes "
                "them, then run again to replace them."
            )
        number = commit.pr_num
        published = proposed(api, repo, number, changed=True) if number else tagged(stored, changed=True)
    return published.model_copy(update={"warnings": tuple(found.warnings)})


def _read_release(folder: Path) -> tuple[Record, dict[str, Content]]:
    """The manifest and the files that it vouches for. Nothing else in the folder is published."""
    path = folder / MANIFEST
    manifest = parse_record(path.read_bytes() if path.is_file() else None)
    if manifest is None or README not in manifest["files"]:
        raise BadInput(f"{path} is missing or is not a release's manifest. Build the release again.")
    release = {name: Content.of(folder / name) for name in manifest["files"] if (folder / name).is_file()}
    altered = [
        name
        for name, sha256 in manifest["files"].items()
        if name not in release or release[name].sha256 != sha256
    ]
    if altered:
        raise BadInput(
            f"The release in {folder} changed after it was verified: {', '.join(altered)}. Build it again."
        )
    return manifest, release | {MANIFEST: Content.of(path)}


def _open_repo(api: HfApi, repo: str, *, public: bool) -> str | None:
    """Create the repo if need be, and return its head."""
    info = find_repo(api, repo)
    if info is None:
        api.create_repo(repo, private=not public, exist_ok=True)
        info = api.model_info(repo)
    # Someone may have created the repo first, and then it keeps the visibility that they chose.
    check_visibility(repo, info, public=public)
    return info.sha


def _keep_users_text(folder: Path, manifest: Record, live: bytes | None, repo: str) -> dict[str, Content]:
    """The README and the manifest to publish in place of the folder's, if the user wrote anything."""
    released = (folder / README).read_bytes().decode()
    merged = carry_over(decode_readme(live, repo), released)
    if merged == released:
        return {}
    readme = Content.of(merged.encode())
    amended = json.dumps(_with_readme(manifest, readme.sha256), indent=2) + "\n"
    return {README: readme, MANIFEST: Content.of(amended.encode())}


def _same_release(one: Record, other: Record) -> bool:
    # The user may edit the README on the Hub at any time, and that is no reason for a release.
    return _with_readme(one, "") == _with_readme(other, "")


def _with_readme(manifest: Record, sha256: str) -> Record:
    return manifest | {"files": manifest["files"] | {README: sha256}}
