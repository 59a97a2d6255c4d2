"""A Hugging Face Hub on the loopback interface, for the real client to talk to.

It speaks the commit API and basic LFS. Of Xet it has only refusals, and it has no multipart uploads.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

from support.hub_routes import ROUTES, Account, Exchange, Refusal, Reply, Repo, find_route

USER = "acme"
WRITE_TOKEN = "hf_stand_in_write"
READ_TOKEN = "hf_stand_in_read"


def whoami(role, *, orgs=(), **token):
    """The Hub's description of one of `acme`'s tokens."""
    auth = {"type": "access_token", "accessToken": {"displayName": "ci", "role": role, **token}}
    return {"type": "user", "name": USER, "orgs": list(orgs), "auth": auth}


@dataclass
class _Fault:
    """`act(answer)` gives the reply, or None to hang up. `answer()` does the normal work."""

    route: str
    act: Callable
    times: float
    after: int


class HubStandIn:
    """`with HubStandIn() as hub:`. Faults name the routes of `hub_routes.ROUTES`."""

    def __init__(self):
        self.repos = {}
        self.accounts = {
            WRITE_TOKEN: Account(whoami("write"), writes=(USER,)),
            READ_TOKEN: Account(whoami("read"), reads=(USER,)),
        }
        self.requests = []
        self.lfs_objects = {}
        self.card_errors = []
        self.to_corrupt = set()
        self._faults = []
        self._lock = threading.RLock()
        self._closing = threading.Event()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def environment(self, token=WRITE_TOKEN):
        """The variables that point a new process at this Hub."""
        return {"HF_ENDPOINT": self.url, "HF_TOKEN": token, "HF_HUB_DISABLE_XET": "1"}

    def connect(self, monkeypatch, home):
        """Point this process and its children at this Hub, with `home` as an empty HF_HOME."""
        from huggingface_hub import constants

        paths = {"HF_HOME": home, "HF_HUB_CACHE": home / "hub", "HF_TOKEN_PATH": home / "token"}
        for name, value in (self.environment() | paths).items():
            monkeypatch.setenv(name, str(value))
        for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HUGGING_FACE_HUB_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        # The client read the environment when it was imported.
        settings = {name: str(path) for name, path in paths.items()} | {
            "HF_STORED_TOKENS_PATH": str(home / "stored_tokens"),
            "ENDPOINT": self.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": self.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        # Its own retries would sleep for 23 s before giving up.
        impatient = SimpleNamespace(**vars(time) | {"sleep": lambda _: None})
        monkeypatch.setattr("huggingface_hub.utils._http.time", impatient)

    def seed(self, repo, files=None, *, private=True, gated=False):
        """Create `repo`, with one commit if given `{path: bytes or text}` or a folder."""
        if isinstance(files, Path):
            paths = (path for path in files.rglob("*") if path.is_file())
            files = {path.relative_to(files).as_posix(): path.read_bytes() for path in paths}
        self.repos[repo] = Repo(repo, private=private, gated=gated)
        if files:
            self.repos[repo].commit(files, "Seed")
        return self.repos[repo]

    def fail(self, route, status, *, times=1, after=0, message="Injected fault"):
        """Answer `status` to `times` requests, once `after` of them have gone through."""
        self._inject(route, lambda _: _failure(status, message), times, after)

    def rate_limit(self, route, seconds):
        """From the next request on, answer 429 until a window of `seconds` has passed."""
        ends = []

        def act(answer):
            ends.append(time.monotonic() + seconds)
            if (left := math.ceil(ends[0] - time.monotonic())) <= 0:
                return answer()
            reply = Refusal(429, "You have exceeded your quota").reply
            reply.headers["RateLimit"] = f'"api";r=0;t={left}'
            return reply

        self._inject(route, act, math.inf)

    def bad_gateway(self, route, *, times=1):
        """Answer as a proxy does: 502, with a web page."""
        page = Reply(b"<html><h1>502 Bad Gateway</h1></html>", 502, {"Content-Type": "text/html"})
        self._inject(route, lambda _: page, times)

    def fail_second_file(self, status=500):
        """Store the first LFS file that arrives, and refuse all others until `heal()`."""
        self.fail("lfs_put", status, times=math.inf, after=1)

    def lose_reply(self, route="commit"):
        """Do what the next request asks, then hang up without a word."""

        def act(answer):
            answer()

        self._inject(route, act)

    def stall(self, route):
        """Say nothing to the next request for as long as the stand-in runs."""

        def act(_):
            self._closing.wait()

        self._inject(route, act)

    def before(self, route, event):
        """Call `event()` just before the next request is answered."""

        def act(answer):
            event()
            return answer()

        self._inject(route, act)

    def move_branch(self, repo, changes):
        """Let someone else commit `changes` just ahead of the next commit."""
        self.before("commit", lambda: self.repos[repo].commit(changes))

    def corrupt(self, path):
        """Flip a bit of `path` the next time that it is committed."""
        self.to_corrupt.add(path)

    def heal(self):
        self._faults.clear()
        self.to_corrupt.clear()

    def _inject(self, route, act, times=1, after=0):
        assert route in ROUTES, f"{route} is not one of {', '.join(ROUTES)}"
        self._faults.append(_Fault(route, act, times, after))

    def _take_fault(self, route):
        with self._lock:
            self.requests.append(route)
            for fault in self._faults:
                if fault.route == route and fault.after > 0:
                    fault.after -= 1
                elif fault.route == route and fault.times > 0:
                    fault.times -= 1
                    return fault
        return None

    def respond(self, method, address, token, body):
        route, parameters = find_route(method, address.path)
        if route is None:
            return Refusal(404, "The stand-in has no such route").reply

        def answer():
            try:
                with self._lock:
                    return getattr(Exchange(self, token, body, address.query), route)(**parameters)
            except Refusal as refusal:
                return refusal.reply

        fault = self._take_fault(route)
        return fault.act(answer) if fault else answer()


def _failure(status, message):
    reply = Refusal(status, message).reply
    # Keeps the client's own back-off short in a child process, where its clock cannot be patched.
    reply.headers["Retry-After"] = "0"
    return reply


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        reply = self.server.hub.respond(self.command, urlsplit(self.path), token, body)
        if reply is None:
            return
        self.send_response(reply.status)
        for name, value in (reply.headers | {"Content-Length": str(len(reply.body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_POST = do_PUT = _serve

    def log_message(self, *_):
        pass
