"""What the Hub stand-in stores, and how it answers each route that the real client calls."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote

LFS_SUFFIXES = (".onnx", ".onnx_data", ".safetensors", ".bin")
LFS_SIZE = 10_000_000

DATE = "2020-01-01T00:00:00.000Z"

_REPO = r"(?P<name>[^/]+/[^/]+)"
ROUTES = {
    "whoami": r"GET /api/whoami-v2",
    "create": r"POST /api/repos/create",
    "validate_yaml": r"POST /api/validate-yaml",
    "info": rf"GET /api/models/{_REPO}(/revision/(?P<revision>[^/]+))?",
    "auth_check": rf"GET /api/models/{_REPO}/auth-check(?P<write>/write)?",
    "tree": rf"GET /api/models/{_REPO}/tree/(?P<revision>[^/]+)",
    "preupload": rf"POST /api/models/{_REPO}/preupload/main",
    "commit": rf"POST /api/models/{_REPO}/commit/main",
    "paths_info": rf"POST /api/models/{_REPO}/paths-info/(?P<revision>[^/]+)",
    "commits": rf"GET /api/models/{_REPO}/commits/(?P<revision>[^/]+)",
    "refs": rf"GET /api/models/{_REPO}/refs",
    "tag": rf"POST /api/models/{_REPO}/tag/(?P<revision>[^/]+)",
    "discussions": rf"GET /api/models/{_REPO}/discussions",
    "lfs_batch": rf"POST /{_REPO}\.git/info/lfs/objects/batch",
    "xet_token": rf"GET /api/models/{_REPO}/xet-write-token/main",
    "lfs_put": r"PUT /lfs/(?P<oid>[0-9a-f]{64})",
    "resolve": rf"(GET|HEAD) /{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
}


def find_route(method, path):
    for route, pattern in ROUTES.items():
        if found := re.fullmatch(pattern, f"{method} {path}"):
            return route, {key: unquote(value) for key, value in found.groupdict().items() if value}
    return None, {}


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


def json_reply(value, status=200, headers=None):
    return Reply(json.dumps(value).encode(), status, {"Content-Type": "application/json", **(headers or {})})


class Refusal(Exception):
    def __init__(self, status, message, code=None, **fields):
        headers = {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})
        self.reply = json_reply({"error": message, **fields}, status, headers)


def is_lfs(path, size):
    return size > 0 and (path.endswith(LFS_SUFFIXES) or size >= LFS_SIZE)


@dataclass(frozen=True)
class Blob:
    data: bytes
    lfs: bool

    @cached_property
    def oid(self):
        """The id that the Hub gives as ETag: sha256 in LFS, git's otherwise."""
        return hashlib.sha256(self.data).hexdigest() if self.lfs else _git_id(self.data)

    def describe(self, path):
        entry = {"type": "file", "path": path, "size": len(self.data), "oid": self.oid}
        if self.lfs:
            pointer = (
                f"version https://git-lfs.github.com/spec/v1\noid sha256:{self.oid}\nsize {len(self.data)}\n"
            )
            entry["oid"] = _git_id(pointer.encode())
            entry["lfs"] = {"oid": self.oid, "size": len(self.data), "pointerSize": len(pointer)}
        return entry


def _git_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass(frozen=True)
class Commit:
    sha: str
    message: str
    blobs: dict = field(repr=False)


@dataclass
class PullRequest:
    author: str
    commit: Commit
    status: str = "open"
    has_ref: bool = True
    """Whoever closes a pull request may also delete its ref."""


class Repo:
    """`commits` leaves out the one with `.gitattributes` that the Hub starts every repo with."""

    def __init__(self, name, *, private, gated=False):
        self.private = private
        self.gated = gated
        self.tags = {}
        self.commits = []
        self.pull_requests = []
        attributes = Blob(b"*.onnx filter=lfs diff=lfs merge=lfs -text\n", lfs=False)
        self._initial = Commit(_git_id(name.encode()), "initial commit", {".gitattributes": attributes})

    @property
    def head(self):
        return self.commits[-1] if self.commits else self._initial

    def at(self, revision):
        numbered = enumerate(self.pull_requests, start=1)
        proposed = {f"refs/pr/{number}": pr.commit for number, pr in numbered if pr.has_ref}
        names = {"main": self.head.sha, **self.tags, **{ref: commit.sha for ref, commit in proposed.items()}}
        sha = names.get(revision, revision)
        for commit in (self._initial, *self.commits, *proposed.values()):
            if commit.sha == sha:
                return commit
        raise Refusal(404, f"Invalid rev id: {revision}", "RevisionNotFound")

    def files(self, revision="main"):
        return {path: blob.data for path, blob in self.at(revision).blobs.items()}

    def commit(self, changes, message="Edit on the Hub"):
        """Commit `{path: bytes or text}`. `None` deletes the path."""
        self.commits.append(self.draft(changes, message))
        return self.head

    def merge(self, number):
        request = self.pull_requests[number - 1]
        request.status = "merged"
        self.commits.append(request.commit)

    def history(self, revision):
        commits = [self._initial, *self.commits]
        return commits[commits.index(self.at(revision)) :: -1]

    def draft(self, changes, message):
        blobs = dict(self.head.blobs)
        for path, content in changes.items():
            if content is None:
                del blobs[path]
            else:
                data = content.encode() if isinstance(content, str) else content
                blobs[path] = Blob(data, is_lfs(path, len(data)))
        identity = repr((self.head.sha, message, sorted((path, blob.oid) for path, blob in blobs.items())))
        return Commit(_git_id(identity.encode()), message, blobs)


@dataclass(frozen=True)
class Account:
    """`whoami` is what the Hub says of a token; `reads` and `writes` are the namespaces and repos it has."""

    whoami: dict
    reads: tuple = ()
    writes: tuple = ()


def _covers(grants, name):
    return name in grants or name.partition("/")[0] in grants


class Exchange:
    """One request. Each public method answers the route of the same name."""

    def __init__(self, hub, token, body, query):
        if token and token not in hub.accounts:
            raise Refusal(401, "Invalid credentials in Authorization header")
        self._hub = hub
        self._account = hub.accounts.get(token, Account({}))
        self._signed = bool(token)
        self._body = body
        self._query = parse_qs(query)

    def whoami(self):
        if not self._signed:
            raise Refusal(401, "Invalid username or password.")
        return json_reply(self._account.whoami)

    def create(self):
        request = json.loads(self._body)
        name = f"{request['organization']}/{request['name']}"
        url = f"{self._hub.url}/{name}"
        if request["organization"] not in self._account.writes:
            raise Refusal(403, "You don't have the rights to create a model under this namespace")
        if name in self._hub.repos:
            raise Refusal(409, "You already created this model repo", url=url)
        self._hub.repos[name] = Repo(name, private=request.get("visibility") == "private")
        return json_reply({"url": url})

    def validate_yaml(self):
        errors = [{"message": message} for message in self._hub.card_errors]
        return json_reply({"errors": errors, "warnings": []}, 400 if errors else 200)

    def info(self, name, revision="main"):
        repo = self._visible(name)
        commit = repo.at(revision)
        siblings = [{"rfilename": path} for path in commit.blobs]
        gated = "manual" if repo.gated else False
        return json_reply(
            {"id": name, "sha": commit.sha, "private": repo.private, "gated": gated, "siblings": siblings}
        )

    def auth_check(self, name, write=None):
        (self._writable if write else self._readable)(name)
        return Reply(b"OK")

    def tree(self, name, revision):
        blobs = self._visible(name).at(revision).blobs
        folders = {str(parent) for path in blobs for parent in PurePosixPath(path).parents} - {"."}
        return json_reply(
            [{"type": "directory", "path": path, "oid": _git_id(path.encode())} for path in sorted(folders)]
            + [blob.describe(path) for path, blob in blobs.items()]
        )

    def paths_info(self, name, revision):
        blobs = self._visible(name).at(revision).blobs
        paths = parse_qs(self._body.decode()).get("paths", [])
        return json_reply([blobs[path].describe(path) for path in paths if path in blobs])

    def commits(self, name, revision):
        return json_reply(
            [
                {"id": commit.sha, "title": commit.message, "message": "", "authors": [], "date": DATE}
                for commit in self._visible(name).history(revision)
            ]
        )

    def refs(self, name):
        tags = [
            {"name": tag, "ref": f"refs/tags/{tag}", "targetCommit": sha}
            for tag, sha in sorted(self._visible(name).tags.items())
        ]
        return json_reply({"branches": [], "converts": [], "tags": tags})

    def tag(self, name, revision):
        repo, tag = self._writable(name), json.loads(self._body)["tag"]
        if tag in repo.tags:
            raise Refusal(409, "Tag reference exists already")
        repo.tags[tag] = repo.at(revision).sha
        return json_reply({})

    def discussions(self, name):
        listed = [
            {
                "num": number,
                "title": request.commit.message,
                "status": request.status,
                "author": {"name": request.author},
                "createdAt": DATE,
                "repo": {"name": name, "type": "model"},
                "isPullRequest": True,
            }
            for number, request in enumerate(self._visible(name).pull_requests, start=1)
        ]
        return json_reply({"discussions": listed, "count": len(listed), "start": 0})

    def resolve(self, name, revision, path):
        commit = self._readable(name).at(revision)
        if path not in commit.blobs:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        blob = commit.blobs[path]
        return Reply(blob.data, headers={"ETag": f'"{blob.oid}"', "X-Repo-Commit": commit.sha})

    def preupload(self, name):
        blobs = self._writable(name, proposing="create_pr" in self._query).head.blobs
        files = [
            {
                "path": file["path"],
                "uploadMode": "lfs" if is_lfs(file["path"], file["size"]) else "regular",
                "shouldIgnore": False,
                "oid": blobs[file["path"]].oid if file["path"] in blobs else None,
            }
            for file in json.loads(self._body)["files"]
        ]
        return json_reply({"files": files})

    def lfs_batch(self, name):
        self._writable(name, proposing="ref" not in json.loads(self._body))
        objects = json.loads(self._body)["objects"]
        for entry in objects:
            if entry["oid"] not in self._hub.lfs_objects:
                entry["actions"] = {"upload": {"href": f"{self._hub.url}/lfs/{entry['oid']}"}}
        return json_reply({"transfer": "basic", "objects": objects})

    def xet_token(self, name):
        self._writable(name, proposing="create_pr" in self._query)
        raise Refusal(400, "The stand-in has no Xet storage")

    def lfs_put(self, oid):
        if hashlib.sha256(self._body).hexdigest() != oid:
            raise Refusal(400, "The content does not match its sha256")
        self._hub.lfs_objects[oid] = self._body
        return Reply()

    def commit(self, name):
        repo = self._writable(name, proposing="create_pr" in self._query)
        header, *lines = (json.loads(line) for line in self._body.splitlines())
        if header["value"].get("parentCommit", repo.head.sha) != repo.head.sha:
            raise Refusal(412, "A commit has happened since. Please refresh and try again.")
        changes = {line["value"]["path"]: self._content(repo, line["key"], line["value"]) for line in lines}
        for path in self._hub.to_corrupt & changes.keys():
            self._hub.to_corrupt.remove(path)
            changes[path] = bytes([changes[path][0] ^ 1]) + changes[path][1:]
        made, page = repo.draft(changes, header["value"]["summary"]), f"{self._hub.url}/{name}"
        reply = {"commitOid": made.sha, "commitUrl": f"{page}/commit/{made.sha}"}
        if "create_pr" not in self._query:
            repo.commits.append(made)
            return json_reply(reply)
        repo.pull_requests.append(PullRequest(self._account.whoami["name"], made))
        return json_reply(reply | {"pullRequestUrl": f"{page}/discussions/{len(repo.pull_requests)}"})

    def _content(self, repo, kind, operation):
        if kind == "file":
            return base64.b64decode(operation["content"])
        if kind == "lfsFile":
            # What a test commits directly is in the storage too, as it would be on the Hub.
            blobs = (blob for commit in repo.commits for blob in commit.blobs.values() if blob.lfs)
            stored = {blob.oid: blob.data for blob in blobs} | self._hub.lfs_objects
            if operation["oid"] in stored:
                return stored[operation["oid"]]
        if kind == "deletedFile" and operation["path"] in repo.head.blobs:
            return None
        raise Refusal(400, f"Cannot apply {kind} to {operation['path']}")

    def _is_member(self, name):
        return _covers(self._account.reads + self._account.writes, name)

    def _visible(self, name):
        repo = self._hub.repos.get(name)
        if repo is None or (repo.private and not self._is_member(name)):
            raise Refusal(404 if self._signed else 401, "Repository not found", "RepoNotFound")
        return repo

    def _readable(self, name):
        repo = self._visible(name)
        if repo.gated and not self._is_member(name):
            raise Refusal(403 if self._signed else 401, f"Access to model {name} is restricted", "GatedRepo")
        return repo

    def _writable(self, name, *, proposing=False):
        """Any token that is not read-only may open a pull request on a repo that it can see."""
        repo = self._visible(name)
        may_propose = (
            proposing and self._signed and self._account.whoami["auth"]["accessToken"]["role"] != "read"
        )
        if not (may_propose or _covers(self._account.writes, name)):
            raise Refusal(403, "You have read access but not the required permissions for this operation")
        return repo
