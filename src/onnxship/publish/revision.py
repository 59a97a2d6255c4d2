"""One commit of a repo, read as a release: what it is called, and which of its files are ours."""

import json
from collections.abc import Collection, Sequence
from functools import cached_property
from http import HTTPStatus
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from huggingface_hub import Discussion
from huggingface_hub.errors import HfHubHTTPError

from onnxship.core import progress
from onnxship.core.hashing import hash_value
from onnxship.core.integrity import parse_manifest
from onnxship.core.manifest import MANIFEST, README, Manifest
from onnxship.core.model_files import companion_files
from onnxship.hub.tree import Tree
from onnxship.publish.identity import RELEASE_TITLE, made_of
from onnxship.release.result import Published

TAG_PREFIX = "release-"
GRAPH_ENDINGS = (".onnx", ".ort")
Record = dict[str, Any]
"""A manifest as it was written. `Manifest` would drop unknown fields, and fill in defaults."""


class Revision(Tree):
    @cached_property
    def manifest(self) -> Manifest | None:
        return parse_manifest(self.read(MANIFEST))

    @cached_property
    def record(self) -> Record | None:
        return without_readme(record) if (record := parse_record(self.read(MANIFEST))) else None

    @property
    def tag(self) -> str:
        """It is made from the manifest, so tagging a release again, or after a rollback, is safe."""
        assert self.record
        return f"{TAG_PREFIX}{str(self.record.get('created'))[:10]}-{hash_value(self.record)[:8]}"

    def release_tags(self) -> list[str]:
        tags = self.api.list_repo_refs(self.repo).tags
        return [tag.name for tag in tags if tag.name.startswith(TAG_PREFIX)]

    def tagged(self, *, changed: bool, warnings: Sequence[str] = ()) -> Published:
        """This release, which gets its tag if it has none and the token may write."""
        assert self.commit
        repo, tag = self.repo, self.tag if self.record else None
        if tag and tag not in self.release_tags():
            try:
                self.api.create_tag(repo, tag=tag, revision=self.commit, exist_ok=True)
            except HfHubHTTPError as error:
                if error.response.status_code != HTTPStatus.FORBIDDEN:
                    raise
                tag = None  # This token may only open pull requests.
        url = f"{self.api.endpoint}/{repo}/tree/{self.commit}"
        return Published(repo=repo, commit=self.commit, url=url, changed=changed, tag=tag, warnings=warnings)

    def proposed(self, number: int, *, changed: bool, warnings: Sequence[str] = ()) -> Published:
        """This release, as that of a pull request."""
        url = f"{self.api.endpoint}/{self.repo}/discussions/{number}"
        fields = {"changed": changed, "pull_request": number, "warnings": warnings}
        return Published(repo=self.repo, commit=self.commit, url=url, **fields)

    def find_pull_request(self, title: str, *statuses: str) -> Discussion | None:
        """Only one of this account's counts: in a public repo, anyone can open one under any title."""
        every = self.api.get_repo_discussions(self.repo, discussion_type="pull_request")
        alike = [found for found in every if found.title == title and found.status in statuses]
        account = self.api.whoami().get("name") if alike else None
        ours = [found for found in alike if found.author == account]
        return max(ours, key=lambda found: found.num, default=None)

    def describe_as_live(self) -> str:
        """It stays on the run's page, so it must still be true after a later release or a rollback."""
        lead = f"As of this run, {self.repo} had"
        if self.manifest:
            return f"{lead} {self.tag} live, made of {made_of(self.manifest.source)}."
        if self.graph_files and self.commit:
            return f"{lead} ONNX files that are not onnxship's, at commit {self.commit[:8]}."
        return f"{lead} no release."

    def download_release(self, folder: Path, near: Path | None = None) -> None:
        """Into the empty `folder`. A file that the repo lacks is left for the caller's check to find."""
        assert self.manifest
        for name in progress.track([MANIFEST, *self.manifest.files], f"downloading from {self.repo}"):
            if name in self.files:
                self.download(name, folder, near)

    @property
    def listed(self) -> dict[str, str]:
        """The hashes in the manifest, but for that of the README."""
        return self.record["files"] if self.record else {}

    def is_ours(self, path: str) -> bool:
        """Whether the manifest lists the file, and nobody has replaced it since. No other is ever deleted."""
        return path in self.listed and self.has(path, self.listed[path])

    @property
    def damaged_files(self) -> list[str]:
        return [path for path in self.listed if not self.is_ours(path)]

    @property
    def graph_files(self) -> list[str]:
        return sorted(path for path in self.files if path.lower().endswith(GRAPH_ENDINGS))

    @property
    def foreign_graphs(self) -> list[str]:
        """The ONNX files that someone else put there."""
        return [path for path in self.graph_files if not self.is_ours(path)]

    def foreign_release(self, live: Self) -> list[str]:
        """Of a commit without a manifest, the files that make up its model, or that `live` has replaced."""
        files = self.files.keys() & live.listed.keys()
        if graphs := tuple(self.graph_files):
            files |= {path for path in self.files if path.startswith(graphs)}  # With their external data.
            files |= set(companions(self.files))
        return sorted(files)

    def retired_files(self, wanted: Collection[str]) -> list[str]:
        """What to delete, so that no file of ours is left but the `wanted` ones."""
        retired = [path for path in self.listed if path not in wanted and self.is_ours(path)]
        if retired and (before := self._before_the_first_release()):
            # A release may have had the very bytes that the owner had put there, as with a licence.
            return [path for path in retired if not self.shares(path, before)]
        return retired

    def _before_the_first_release(self) -> Self | None:
        for before, commit in pairwise(reversed(self.history())):
            if commit.title.startswith(RELEASE_TITLE) and self.at(commit.commit_id).listed:
                tree = self.at(before.commit_id)
                return None if tree.listed else tree
        return None


def parse_record(text: bytes | None) -> Record | None:
    try:
        manifest = json.loads(text or b"")
    except ValueError:
        return None
    return manifest if isinstance(manifest, dict) and isinstance(manifest.get("files"), dict) else None


def without_readme(record: Record) -> Record:
    """The user may edit the README on the Hub at any time, and that makes no other release."""
    return record | {"files": {path: sha256 for path, sha256 in record["files"].items() if path != README}}


def companions(names: Collection[str]) -> list[str]:
    """The config, tokenizer and processor files, with the configs of sentence-transformers' modules."""
    return sorted({*companion_files(names), *(name for name in names if name.endswith("/config.json"))})
