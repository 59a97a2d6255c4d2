"""Each kind of destination as tests need it: read as its users read it, damaged by hand, and with faults."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import threading
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import pytest

from onnxship.hub.readme import compose_readme
from support.hub_routes import Reply, find_route
from support.servers import BUCKET, KEY_ID, SECRET_KEY, forward, relay
from support.steps import contents

FP32, MANIFEST, POINTER = "onnx/model.onnx", "onnxship.json", "onnxship-live.json"
STORED_MANIFEST = Path(__file__).parents[1] / "promises/33c4786/formats/onnxship-labelled.json"
SERVED = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("bucket", "mlflow")]
"""The kinds that need a real server."""


def small_release(parent, name, **more):
    """A real manifest over a few small files, which needs no export. `name` stands for the weights."""
    files = {FP32: f"the graph of {name}", "report.html": f"<h1>{name}</h1>", **more}
    files["README.md"] = compose_readme({"tags": ["onnx"]}, f"# {name}")
    manifest = json.loads(STORED_MANIFEST.read_text())
    manifest["fingerprints"]["weights"] = manifest["source"]["name"] = name
    manifest["files"] = {path: hashlib.sha256(text.encode()).hexdigest() for path, text in files.items()}
    (folder := Path(mkdtemp(dir=parent)) / name).joinpath("onnx").mkdir(parents=True)
    for path, text in (files | {MANIFEST: json.dumps(manifest)}).items():
        (folder / path).write_text(text)
    return folder


class Place:
    """A subclass sends each write through `write`, and has `renew`, `live_files` and `edit`."""

    def __init__(self):
        self._lock = threading.Lock()
        self.heal()
        self.renew()

    def heal(self):
        self._act, self._is_full = None, False

    def at_write(self, number, act):
        """`act(do)` takes the place of that write, counted from now. `struck` says whether it came."""
        self._countdown, self._act, self.struck = number, act, False

    def write(self, do, takes_space=True):
        with self._lock:
            act = None
            if self._act and (countdown := self._countdown) >= 0:
                self._countdown -= 1
                if countdown == 0:
                    act, self.struck = self._act, True
        if act:
            return act(lambda: self.write(do, takes_space))
        return self.refuse() if self._is_full and takes_space else do()

    def fill_disk(self, do):
        """It stays full until `heal`."""
        self._is_full = True
        return do()

    def refuse(self):
        return Reply(b"No space left on device", 507)

    def lose_reply(self, do):
        do()

    def is_locked(self):
        return False


class HubPlace(Place):
    kind = "hub"

    def __init__(self, hub, monkeypatch):
        self.hub, respond = hub, hub.respond
        super().__init__()

        def through(method, address, *request):
            do = partial(respond, method, address, *request)
            is_write = find_route(method, address.path)[0] in ("create", "lfs_put", "commit", "tag")
            return self.write(do) if is_write else do()

        monkeypatch.setattr(hub, "respond", through)

    def renew(self):
        self.name = f"acme/{uuid.uuid4().hex}"
        self.hub.lfs_objects.clear()

    def live_files(self):
        files = self.hub.repos[self.name].files() if self.name in self.hub.repos else {}
        return {
            path: it for path, it in files.items() if path not in (".gitattributes", "onnxship-holds.json")
        }

    def edit(self, path, data):
        self.hub.repos[self.name].commit({path: data})


class FolderPlace(Place):
    kind = "folder"

    def __init__(self, parent, monkeypatch):
        self._parent = parent
        super().__init__()
        taking_space = [(shutil, "copyfile"), (os, "symlink"), (os, "mkdir"), (Path, "write_bytes")]
        for owner, name in [*taking_space, (os, "replace"), (shutil, "rmtree")]:
            self._watch(monkeypatch, owner, name, (owner, name) in taking_space)

    def _watch(self, monkeypatch, owner, name, takes_space):
        real = getattr(owner, name)

        def watched(*args, **options):
            target = args[1] if name in ("copyfile", "symlink", "replace") else args[0]
            do = partial(real, *args, **options)
            is_write = str(target).startswith(self.name) and not (name == "mkdir" and Path(target).exists())
            return self.write(do, takes_space) if is_write else do()

        monkeypatch.setattr(owner, name, watched)

    def renew(self):
        self.root = self._parent / f"shipped {uuid.uuid4().hex}"
        self.name = str(self.root)

    def refuse(self):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def lose_reply(self, do):
        """As a network disk may."""
        with suppress(FileNotFoundError):  # `mkdir` tries the deepest folder first.
            do()
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    def is_locked(self):
        try:
            with suppress(FileNotFoundError), (self.root / ".onnxship.lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False

    def live_files(self):
        return contents((self.root / "current").resolve())

    def edit(self, path, data):
        with (self.root / "current" / path).open("wb") as file:
            file.write(data)

    def stored(self):
        return sorted(path.name for path in (self.root / "releases").iterdir())


class ServedPlace(Place):
    """A real server behind a relay. `change` sees a request's headers, and may answer it."""

    def __init__(self, port, stack):
        self.port, self.requests, self.change = port, [], lambda headers: None
        self.url = stack.enter_context(relay(self._respond))
        super().__init__()

    def _respond(self, method, path, headers, body):
        self.requests.append(f"{method} {path}")
        if reply := self.change(headers):
            return reply
        do = partial(forward, self.port, method, path, headers, body)
        is_deletion = method == "DELETE" or "delete" in path
        return do() if method in ("GET", "HEAD") else self.write(do, not is_deletion)


class BucketPlace(ServedPlace):
    kind = "bucket"

    def __init__(self, port, stack, monkeypatch):
        super().__init__(port, stack)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
        # Without keys, the client would ask a cloud's metadata service for some.
        for name, value in (keys | {"AWS_ENDPOINT_URL": self.url, "AWS_METADATA_ENDPOINT": self.url}).items():
            monkeypatch.setenv(name, value)

    def renew(self):
        self.name = f"s3://{BUCKET}/our models/{uuid.uuid4().hex}"

    @property
    def store(self):
        from obstore.store import S3Store

        keys = {"access_key_id": KEY_ID, "secret_access_key": SECRET_KEY}
        prefix, endpoint = self.name.split("/", 3)[3], f"http://127.0.0.1:{self.port}"
        return S3Store(BUCKET, prefix=prefix, endpoint=endpoint, client_options={"allow_http": True}, **keys)

    def _live_path(self):
        return json.loads(bytes(self.store.get(POINTER).bytes()))["path"]

    def live_files(self):
        store = self.store
        try:
            path = self._live_path()
        except FileNotFoundError:
            return {}
        keys = [it["path"] for it in store.list(path).collect()]
        return {key.removeprefix(f"{path}/"): bytes(store.get(key).bytes()) for key in keys}

    def edit(self, path, data):
        self.store.put(f"{self._live_path()}/{path}", data)

    def stored(self):
        return sorted({it["path"].split("/")[1] for it in self.store.list("releases").collect()})


class MlflowPlace(ServedPlace):
    kind = "mlflow"

    def __init__(self, port, stack, monkeypatch, scratch):
        from mlflow import MlflowClient

        super().__init__(port, stack)
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            monkeypatch.delenv(name)
        impatient = {"MAX_RETRIES": "1", "BACKOFF_FACTOR": "0", "BACKOFF_JITTER": "0"}
        variables = {f"HTTP_REQUEST_{name}": value for name, value in impatient.items()}
        variables |= {"TRACKING_URI": self.url, "DISABLE_TELEMETRY": "true"}
        for name, value in (variables | {"ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}).items():
            monkeypatch.setenv(f"MLFLOW_{name}", value)
        self.client, self._scratch = MlflowClient(self.url, self.url), scratch

    def renew(self):
        self.model = f"our model {uuid.uuid4().hex}"
        self.name = f"models:/{self.model}"

    def live_version(self):
        from mlflow import MlflowException

        try:
            return self.client.get_model_version_by_alias(self.model, "live")
        except MlflowException as error:
            assert "not found" in str(error), error
            return None

    def live_files(self):
        if not (version := self.live_version()):
            return {}
        folder = self.client.download_artifacts(version.run_id, "model/release", mkdtemp(dir=self._scratch))
        return contents(Path(folder))

    def edit(self, path, data):
        (file := Path(mkdtemp(dir=self._scratch), Path(path).name)).write_bytes(data)
        self.client.log_artifact(self.live_version().run_id, file, str(Path("model/release", path).parent))

    def stored(self):
        return sorted(it.version for it in self.client.search_model_versions(f"name = '{self.model}'"))
