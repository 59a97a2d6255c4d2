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
from onnxship.hub.client import hub_client
from onnxship.hub.readme import carry_over, decode_readme
from onnxship.hub.tree import Content
from onnxship.publish.revision import Record, Revision, parse_record, without_readme
from onnxship.release.result import Published


def upload_release(
    folder: Path,
    repo: str,
    *,
    public: bool,
    message: str,
    pull_request: bool = False,
    review: Callable[[Revision], tuple[list[str], dict[str, Content]]] = lambda live: ([], {}),
) -> Published:
    """Make the main branch of `repo` hold the release in `folder`, read its hashes back, and tag it.

    `review` sees the very commit that ours will follow, so nothing can slip in between. It gives the
    commit's warnings, and the files that it must write beside the release.
    """
    manifest, release = _read_release(folder)
    check_destination(repo, public=public, pull_request=pull_request)
    with hub_client(f"publish to {repo}", denied=cannot_write(repo)) as api:
        if (info := find_repo(api, repo)) is None:
            api.create_repo(repo, private=not public, exist_ok=True)
            info = api.model_info(repo)
        # Someone may have created the repo first, and then it keeps the visibility that they chose.
        check_visibility(repo, info, public=public)
        live = Revision(api, repo, info.sha)
        refuse_newer_format(live.read(MANIFEST), MANIFEST)
        wanted = release | _keep_users_text(folder, manifest, live)

        if set(live.lacks(wanted)) <= {MANIFEST} and live.record == without_readme(manifest):
            return live.tagged(changed=False)
        waiting = live.find_pull_request(message, "open", "draft") if pull_request else None
        if waiting and (proposal := live.named(f"refs/pr/{waiting.num}")):
            return proposal.proposed(waiting.num, changed=False)

        warnings, beside = review(live)
        if live.manifest:  # A merged pull request, or a run that died after its commit, left no tag.
            live.tagged(changed=False)
        wanted |= beside
        retired, description = live.retired_files(wanted), "\n".join(warnings)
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
            return stored.proposed(commit.pr_num, changed=True, warnings=warnings)
        return stored.tagged(changed=True, warnings=warnings)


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


def _keep_users_text(folder: Path, manifest: Record, live: Revision) -> dict[str, Content]:
    """The README and the manifest to publish in place of the folder's, if the user wrote anything."""
    decode_readme(existing := live.read(README), live.repo)
    readme = Content.of(carry_over(existing, (folder / README).read_bytes()))
    if readme.sha256 == manifest["files"][README]:
        return {}
    amended = json.dumps(manifest | {"files": manifest["files"] | {README: readme.sha256}}, indent=2) + "\n"
    return {README: readme, MANIFEST: Content.of(amended.encode())}
