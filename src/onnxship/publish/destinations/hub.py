"""A Hub repo. A release is one commit on the main branch, among the README and files of other people."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from http import HTTPStatus
from itertools import pairwise
from pathlib import Path

from huggingface_hub import CommitOperationCopy, Discussion, HfApi
from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError
from huggingface_hub.hf_api import GitCommitInfo

from onnxship.core.errors import BadInput, OutsideFault, TransientFault
from onnxship.core.manifest import MANIFEST, README
from onnxship.hub.access import cannot_read, cannot_write, check_destination, check_visibility, find_repo
from onnxship.hub.client import hub_client
from onnxship.hub.readme import carry_over, decode_readme
from onnxship.hub.tree import Content, Tree
from onnxship.publish.destination import READ, Destination, Move, Upload
from onnxship.publish.holds import HOLDS, Holds
from onnxship.publish.identity import RELEASE_TITLE
from onnxship.publish.revision import TAG_PREFIX, Revision, companions, without_readme
from onnxship.release.result import Published

ROLLBACK_TITLE = "Roll back to "
OUR_TITLE = re.compile(rf"{RELEASE_TITLE} .*\b[0-9a-f]{{12}}\b")
TAG = re.compile(rf"{TAG_PREFIX}(\d{{4}}-\d\d-\d\d)-[0-9a-f]{{8}}")


class Commit(Revision):
    def __init__(self, api: HfApi, repo: str, commit: str | None) -> None:
        super().__init__(repo, commit)
        self.tree = Tree(api, repo, commit)

    def fetch(self, path: str, target: Path) -> bool:
        return self.tree.fetch(path, target)

    def stored_paths(self) -> Collection[str]:
        return self.tree.files

    @cached_property
    def files(self) -> Collection[str]:
        return self.stored_paths()

    def has(self, path: str, sha256: str, copy_in: Path | None = None) -> bool:
        if (file := self.tree.files.get(path)) is None:
            return False
        if copy_in:
            return Content(copy_in / path, sha256).is_stored_as(file)
        return (file.lfs.sha256 if file.lfs else Content.of(self.read(path) or b"").sha256) == sha256

    @property
    def foreign_graphs(self) -> list[str]:
        return [path for path in self.graph_files if not self.is_ours(path)]

    def foreign_release(self, live: Revision) -> list[str]:
        files = live.listed.keys() & self.files
        if graphs := tuple(self.graph_files):
            files |= {path for path in self.files if path.startswith(graphs)}  # With their external data.
            files |= set(companions(self.files))
        return sorted(files)

    def shares(self, path: str, other: Revision) -> bool:
        return isinstance(other, Commit) and self.tree.shares(path, other.tree)


class HubRepo(Destination):
    def __init__(self, name: str, *, public: bool, pull_request: bool) -> None:
        super().__init__(name)
        self._public, self._pull_request = public, pull_request

    @contextmanager
    def session(self, verb: str) -> Iterator[None]:
        self._is_reading = verb == READ
        denied = cannot_read(self.name) if self._is_reading else cannot_write(self.name)
        with hub_client(f"{verb} {self.name}", denied=denied) as self._api:
            yield

    def check(self) -> None:
        check_destination(self.name, public=self._public, pull_request=self._pull_request)

    def prepare(self) -> None:
        self.check()
        if (info := find_repo(self._api, self.name)) is None:
            self._api.create_repo(self.name, private=not self._public, exist_ok=True)
            info = self._api.model_info(self.name)
        # Someone may have created the repo first, and then it keeps the visibility that they chose.
        check_visibility(self.name, info, public=self._public)
        self.live = self.at(info.sha)

    # Reading

    @cached_property
    def live(self) -> Commit:
        info = self._api.model_info(self.name) if self._is_reading else find_repo(self._api, self.name)
        return self.at(info.sha if info else None)

    @cached_property
    def holds(self) -> Holds:
        return Holds.parse(self.live.read(HOLDS), self.name)

    @cached_property
    def log(self) -> list[Move]:
        """Every commit, and then the tags that a squashed history no longer has."""
        tags = {commit: tag for tag, commit in self._tags().items()} if self.live.version else {}
        moves = [
            Move(
                version=it.commit_id, tag=tags.pop(it.commit_id, None) or self._tag_of(it), time=it.created_at
            )
            for it in self._commits
        ]
        for commit, tag in sorted(tags.items(), key=lambda item: item[1], reverse=True):
            day = datetime.fromisoformat(tag.removeprefix(TAG_PREFIX)[:10]).replace(tzinfo=UTC)
            moves.append(Move(version=commit, tag=tag, time=day))
        return moves

    def at(self, version: str | None) -> Commit:
        return Commit(self._api, self.name, version)

    def named(self, name: str) -> Revision | None:
        """Also by a branch, or the ref of a pull request."""
        try:
            return self.at(self._api.model_info(self.name, revision=name).sha)
        except RevisionNotFoundError:
            return super().named(name) if TAG.fullmatch(name) else None

    @cached_property
    def _commits(self) -> list[GitCommitInfo]:
        head = self.live.version
        return self._api.list_repo_commits(self.name, revision=head) if head else []

    def _tags(self) -> dict[str, str]:
        tags = self._api.list_repo_refs(self.name).tags
        return {tag.name: tag.target_commit for tag in tags if TAG.fullmatch(tag.name)}

    def _tag_of(self, untagged: GitCommitInfo) -> str | None:
        if TAG.fullmatch(restored := untagged.title.removeprefix(ROLLBACK_TITLE)):
            return restored
        commit = self.at(untagged.commit_id)
        return commit.tag if OUR_TITLE.match(untagged.title) and commit.record else None

    # Writing

    def confirm(self) -> Published:
        return self._tagged(self.live, changed=False)

    def find(self, upload: Upload) -> Published | None:
        live = self.live
        is_live = live.record == without_readme(upload.record)
        if set(live.tree.lacks(self._wanted(upload))) <= {MANIFEST} and is_live:
            return self.confirm()
        waiting = self.find_pull_request(upload.title, "open", "draft") if self._pull_request else None
        if waiting and (proposal := self.named(f"refs/pr/{waiting.num}")):
            return self.proposed(proposal, waiting.num, changed=False)
        return None

    def put(self, upload: Upload, holds: Holds, warnings: Sequence[str]) -> Published:
        wanted = self._wanted(upload) | ({HOLDS: Content.of(holds.text)} if holds != self.holds else {})
        options = {"commit_message": upload.title, "commit_description": "\n".join(warnings)}
        made = self.live.tree.commit_on_top(
            self._retired_files(wanted), wanted, create_pr=self._pull_request, **options
        )
        stored = self.at(made.oid)
        if wrong := stored.tree.lacks(wanted):
            # Wrong files must not stay live, and the retry replaces them. It would not mend a pull request.
            raise (OutsideFault if self._pull_request else TransientFault)(
                f"Commit {made.oid[:8]} of {self.name} is {'proposed' if self._pull_request else 'live'}, "
                f"but differs from the release in {', '.join(wrong)}. Check that no .gitignore in the repo "
                "excludes them, then run again to replace them."
            )
        if made.pr_num:
            return self.proposed(stored, made.pr_num, changed=True, warnings=warnings)
        return self._tagged(stored, changed=True, warnings=warnings)

    def restore(self, old: Revision, holds: Holds) -> Published:
        """As a new commit, with the files of anyone else's that the live release has replaced."""
        live, written, warnings = self.live, {}, []
        own = old.listed if old.manifest else old.foreign_release(live)
        paths = sorted({*own, *live.listed, MANIFEST}.intersection(old.files))
        retired = self._retired_files(paths)
        if MANIFEST in live.files and MANIFEST not in paths:
            retired.append(MANIFEST)
        readme = carry_over(live.read(README), old.read(README) or b"")
        # The Hub's client refuses to commit one that is not UTF-8. That must not stop a rollback.
        if readme.decode(errors="ignore").encode() != readme:
            warnings.append(f"{README} is not UTF-8, so it was left as it is. Its model card is out of date.")
        elif readme:
            written[README] = Content.of(readme)
        elif README in live.files:
            retired.append(README)
        copied = [path for path in paths if not live.shares(path, old)]
        if not (retired or copied or live.tree.lacks(written)):
            return self.confirm()

        written[HOLDS] = Content.of(holds.text)
        name = old.tag if old.manifest else old.version
        copies = (CommitOperationCopy(path, path, src_revision=old.version) for path in copied)
        made = live.tree.commit_on_top(retired, written, *copies, commit_message=f"{ROLLBACK_TITLE}{name}")
        stored = self.at(made.oid)
        if wrong := [path for path in paths if not stored.shares(path, old)] + stored.tree.lacks(written):
            raise TransientFault(
                f"Commit {made.oid[:8]} of {self.name} is live, but differs from {name} in "
                f"{', '.join(wrong)}. Roll back again with --to {name}."
            )
        if since := [path for path in stored.foreign_graphs if not stored.shares(path, old)]:
            warnings.append(f"Uploaded by hand since that release, and still live: {', '.join(since)}.")
        return self._tagged(stored, changed=True, warnings=warnings)

    def delete(self, versions: Collection[str]) -> None:
        raise BadInput(f"{self.name} is a Hub repo, which keeps every commit. Leave out --keep.")

    def _wanted(self, upload: Upload) -> dict[str, Content]:
        """The release's files. If the user wrote in the README, it and the manifest are not the folder's."""
        wanted = {name: Content(upload.folder / name, sha256) for name, sha256 in upload.hashes.items()}
        decode_readme(existing := self.live.read(README), self.name)
        readme = Content.of(carry_over(existing, (upload.folder / README).read_bytes()))
        if readme.sha256 == wanted[README].sha256:
            return wanted
        amended = upload.record | {"files": upload.record["files"] | {README: readme.sha256}}
        return wanted | {README: readme, MANIFEST: Content.of(f"{json.dumps(amended, indent=2)}\n".encode())}

    def _retired_files(self, wanted: Collection[str]) -> list[str]:
        """What to delete, so that no file of ours is left but the `wanted` ones. No other is ever deleted."""
        live = self.live
        retired = [path for path in live.listed if path not in wanted and live.is_ours(path)]
        # A release may have had the very bytes that the owner had put there, as with a licence.
        for earlier, commit in pairwise(reversed(self._commits) if retired else ()):
            if commit.title.startswith(RELEASE_TITLE) and self.at(commit.commit_id).listed:
                before = self.at(earlier.commit_id)
                return [path for path in retired if before.listed or not live.shares(path, before)]
        return retired

    def _tagged(self, commit: Commit, *, changed: bool, warnings: Sequence[str] = ()) -> Published:
        """The release gets its tag if it has none and the token may write."""
        assert commit.version
        tag = commit.tag if commit.record else None
        if tag and tag not in self._tags():
            try:
                self._api.create_tag(self.name, tag=tag, revision=commit.version, exist_ok=True)
            except HfHubHTTPError as error:
                if error.response.status_code != HTTPStatus.FORBIDDEN:
                    raise
                tag = None  # This token may only open pull requests.
        url = f"{self._api.endpoint}/{self.name}/tree/{commit.version}"
        fields = {"changed": changed, "tag": tag, "warnings": warnings}
        return Published(repo=self.name, commit=commit.version, url=url, **fields)

    # Pull requests

    def find_pull_request(self, title: str, *statuses: str) -> Discussion | None:
        """Only one of this account's counts: in a public repo, anyone can open one under any title."""
        every = self._api.get_repo_discussions(self.name, discussion_type="pull_request")
        alike = [found for found in every if found.title == title and found.status in statuses]
        account = self._api.whoami().get("name") if alike else None
        ours = [found for found in alike if found.author == account]
        return max(ours, key=lambda found: found.num, default=None)

    def proposed(
        self, commit: Revision, number: int, *, changed: bool, warnings: Sequence[str] = ()
    ) -> Published:
        url = f"{self._api.endpoint}/{self.name}/discussions/{number}"
        fields = {"changed": changed, "pull_request": number, "warnings": warnings}
        return Published(repo=self.name, commit=commit.version, url=url, **fields)
