"""Publish a release folder as one commit.

Every call plans from what the repo holds now, so calling again after any fault is safe.
"""

import json
from collections.abc import Callable
from pathlib import Path

from onnxship.core.errors import BadInput, OutsideFault, TransientFault
from onnxship.core.hashing import hash_file
from onnxship.core.integrity import refuse_newer_format
from onnxship.core.manifest import MANIFEST, README
from onnxship.hub.access import cannot_write, check_destination, check_visibility, find_repo
from onnxship.hub.client import hub_api
from onnxship.hub.faults import translated_errors
from onnxship.hub.published import Published
from onnxship.hub.readme import carry_over, decode_readme
from onnxship.hub.tree import Content
from onnxship.publish.pull_requests import find_pull_request, proposed
from onnxship.publish.review import Review
from onnxship.publish.revision import Record, Revision, parse_record, without_readme


def upload_release(
    folder: Path,
    repo: str,
    *,
    public: bool,
    message: str,
    pull_request: bool = False,
    review: Callable[[Revision], Review] = lambda live: Review(),
) -> Published:
    """Make the main branch of `repo` hold the release in `folder`, read its hashes back, and tag it.

    `review` sees the very commit that ours will follow, so nothing can slip in between.
    """
    manifest, release = _read_release(folder)
    check_destination(repo, public=public, pull_request=pull_request)
    with translated_errors(f"publish to {repo}", denied=cannot_write(repo)):
        live = _open_repo(repo, public=public)
        refuse_newer_format(live.read(MANIFEST), MANIFEST)
        wanted = release | _keep_users_text(folder, manifest, live)

        if set(live.lacks(wanted)) <= {MANIFEST} and live.record == without_readme(manifest):
            return live.tagged(changed=False)
        if pull_request and (waiting := find_pull_request(live, message, "open", "draft")):
            return proposed(live, waiting.num, changed=False)

        found = review(live)
        if live.manifest:  # A merged pull request, or a run that died after its commit, left no tag.
            live.tagged(changed=False)
        wanted |= found.files
        retired, description = live.retired_files(wanted), "\n".join(found.warnings)
        commit = live.commit_on_top(
            retired, wanted, commit_message=message, commit_description=description, create_pr=pull_request
        )
        stored = live.at(commit.oid)
        if wrong := stored.lacks(wanted):
            # Wrong files must not stay live, and the retry replaces them. It would not mend a pull request.
            raise (OutsideFault if pull_request else TransientFault)(
                f"Commit {commit.oid[:8]} of {repo} is {'proposed' if pull_request else 'live'}, but differs "
                f"from the release in {', '.join(wrong)}. Check that no .gitignore in the repo excludes "
                "them, then run again to replace them."
            )
        if commit.pr_num:
            return proposed(live, commit.pr_num, changed=True, warnings=found.warnings)
        return stored.tagged(changed=True, warnings=found.warnings)


def _read_release(folder: Path) -> tuple[Record, dict[str, Content]]:
    """The manifest and the files that it vouches for. Nothing else in the folder is published."""
    path = folder / MANIFEST
    manifest = parse_record(path.read_bytes() if path.is_file() else None)
    if manifest is None or README not in manifest["files"]:
        raise BadInput(f"{path} is missing or is not a release's manifest. Build the release again.")
    release = {name: Content(folder / name, sha256) for name, sha256 in manifest["files"].items()}
    present = {name: hash_file(folder / name) for name in release if (folder / name).is_file()}
    if altered := [name for name, content in release.items() if present.get(name) != content.sha256]:
        raise BadInput(
            f"The release in {folder} changed after it was verified: {', '.join(altered)}. Build it again."
        )
    return manifest, release | {MANIFEST: Content.of(path)}


def _open_repo(repo: str, *, public: bool) -> Revision:
    """Create the repo if need be, and return its head."""
    api = hub_api()
    if (info := find_repo(api, repo)) is None:
        api.create_repo(repo, private=not public, exist_ok=True)
        info = api.model_info(repo)
    # Someone may have created the repo first, and then it keeps the visibility that they chose.
    check_visibility(repo, info, public=public)
    return Revision(api, repo, info.sha)


def _keep_users_text(folder: Path, manifest: Record, live: Revision) -> dict[str, Content]:
    """The README and the manifest to publish in place of the folder's, if the user wrote anything."""
    released = (folder / README).read_bytes().decode()
    merged = carry_over(decode_readme(live.read(README), live.repo), released)
    if merged == released:
        return {}
    readme = Content.of(merged.encode())
    amended = json.dumps(manifest | {"files": manifest["files"] | {README: readme.sha256}}, indent=2) + "\n"
    return {README: readme, MANIFEST: Content.of(amended.encode())}
