"""Which of a repo's files are ours. Only those are ever deleted."""

import json
from collections.abc import Collection
from itertools import pairwise
from typing import Any

from onnxship.core.integrity import fixed_files
from onnxship.core.manifest import README
from onnxship.core.model_files import companion_files
from onnxship.hub.published import RELEASE_TITLE
from onnxship.hub.tree import Tree

GRAPH_ENDINGS = (".onnx", ".ort")
Record = dict[str, Any]
"""A manifest as it was written. `Manifest` would drop unknown fields, and fill in defaults."""


def parse_record(text: bytes | None) -> Record | None:
    try:
        manifest = json.loads(text or b"")
    except ValueError:
        return None
    return manifest if isinstance(manifest, dict) and isinstance(manifest.get("files"), dict) else None


def listed_files(tree: Tree) -> dict[str, str]:
    """The hashes in the commit's manifest, but for that of the README, which the user shares."""
    record = parse_record(tree.manifest_text) or {"files": {}}
    return {path: sha256 for path, sha256 in record["files"].items() if path != README}


def is_ours(tree: Tree, path: str) -> bool:
    """Whether the manifest lists the file, and nobody has replaced it since."""
    listed = listed_files(tree)
    return path in listed and tree.has(path, listed[path])


def damaged_files(tree: Tree) -> list[str]:
    assert tree.manifest
    return [path for path, sha256 in fixed_files(tree.manifest).items() if not tree.has(path, sha256)]


def graph_files(tree: Tree) -> list[str]:
    return sorted(path for path in tree.files if path.lower().endswith(GRAPH_ENDINGS))


def companions(names: Collection[str]) -> list[str]:
    """The config, tokenizer and processor files, with the configs of sentence-transformers' modules."""
    return sorted({*companion_files(names), *(name for name in names if name.endswith("/config.json"))})


def foreign_graphs(tree: Tree) -> list[str]:
    """The ONNX files that someone else put there."""
    return [path for path in graph_files(tree) if not is_ours(tree, path)]


def foreign_release(tree: Tree, live: Tree) -> list[str]:
    """Of a commit without a manifest, the files that make up its model, or that `live` has replaced."""
    files = tree.files.keys() & listed_files(live).keys()
    if graphs := tuple(graph_files(tree)):
        files |= {path for path in tree.files if path.startswith(graphs)}  # With their external data.
        files |= set(companions(tree.files))
    return sorted(files)


def retired_files(live: Tree, wanted: Collection[str]) -> list[str]:
    """What to delete, so that no file of ours is left but the `wanted` ones."""
    retired = [path for path in listed_files(live) if path not in wanted and is_ours(live, path)]
    if retired and (before := _before_the_first_release(live)):
        # Releases had the very bytes that the owner had put there, as with a licence.
        return [path for path in retired if not live.shares(path, before)]
    return retired


def _before_the_first_release(head: Tree) -> Tree | None:
    commits = head.api.list_repo_commits(head.repo, revision=head.commit)[::-1]
    for before, commit in pairwise(commits):
        if commit.title.startswith(RELEASE_TITLE) and listed_files(
            Tree(head.api, head.repo, commit.commit_id)
        ):
            tree = Tree(head.api, head.repo, before.commit_id)
            return None if listed_files(tree) else tree
    return None
