"""A page in headless Chromium that can reach the files it is given, over loopback, and nothing else.

Run as a module, this is the process between a `RemoteSession` and `session.js`. Tensors travel as raw bytes.
"""

from __future__ import annotations

import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from mimetypes import MimeTypes
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from onnxship.runtimes.worker import Opened, Packed, serve

if TYPE_CHECKING:
    from playwright.sync_api import Page

CHROMIUM_VARIABLE = "ONNXSHIP_CHROMIUM"
PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = [
    "--enable-unsafe-webgpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Browsers refuse a module or a WebAssembly binary that comes with another type. These are Python's own.
TYPES = MimeTypes().types_map[True]
# WebAssembly has threads only on a page with these headers.
ISOLATED = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}

Site = dict[str, Path | bytes]
"""The content at each address, relative to the page. What the page sends with PUT is added."""
CALL = "async ([name, argument]) => (await import('./session.js')).call(name, argument)"


def find_chromium() -> str | None:
    """None leaves it to Playwright, which has a build of its own after `onnxship setup web`."""
    return os.environ.get(CHROMIUM_VARIABLE) or next(filter(None, map(shutil.which, PROGRAMS)), None)


@contextmanager
def open_page(chromium: str | None, site: Site) -> Iterator[Page]:
    from playwright.sync_api import sync_playwright

    site["index.html"] = b"<!doctype html><link rel=icon href=data:,>"
    with _serving(site) as address, sync_playwright() as playwright:
        if not Path(program := chromium or playwright.chromium.executable_path).is_file():
            raise RuntimeError(f"{CHROMIUM_VARIABLE} names no file" if chromium else "none is installed")
        with playwright.chromium.launch(executable_path=program, args=FLAGS, handle_sigint=False) as browser:
            page = browser.new_page()
            page.goto(f"{address}index.html")
            yield page


@contextmanager
def _serving(site: Site) -> Iterator[str]:
    """Under a secret path, since the machine's other users can reach the port."""
    root = f"/{secrets.token_urlsafe()}/"

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self) -> None:
            content = site.get(self._name()) if self.path.startswith(root) else None
            if isinstance(content, Path):
                self._start(200, content.stat().st_size)
                with content.open("rb") as file:
                    self.connection.sendfile(file)
            else:
                self._start(404 if content is None else 200, len(content or b""))
                self.wfile.write(content or b"")

        def do_PUT(self) -> None:
            if not self.path.startswith(root):
                return self.send_error(404)
            site[self._name()] = self.rfile.read(int(self.headers["Content-Length"]))
            return self._start(200, 0)

        def _name(self) -> str:
            return unquote(self.path.removeprefix(root))

        def _start(self, status: int, length: int) -> None:
            self.send_response_only(status)
            kind = TYPES.get(Path(self.path).suffix, "application/octet-stream")
            headers = {"Content-Type": kind, "Content-Length": length, "Cache-Control": "no-store"}
            for header, value in (headers | ISOLATED).items():
                self.send_header(header, str(value))
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{root}"
        finally:
            server.shutdown()


@contextmanager
def _browser(chromium: str | None, files: Site, options: dict[str, Any] | None) -> Iterator[Opened]:
    """Without `options` no model is opened, and the facts are about the browser."""
    site = files | {"session.js": Path(__file__).with_name("session.js")}

    def call(function: str, argument: object = None) -> Any:
        answer = page.evaluate(CALL, [function, argument])
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer

    def run(feed: Packed) -> tuple[Packed, float]:
        site["inputs"] = b"".join(data for _, _, data in feed.values())
        described = [[name, dtype, list(shape), len(data)] for name, (dtype, shape, data) in feed.items()]
        answer = call("run", described)
        sent, start, outputs = site.pop("outputs"), 0, {}
        assert isinstance(sent, bytes)
        for name, dtype, shape, size in answer["outputs"]:
            outputs[name], start = (dtype, tuple(shape), sent[start : start + size]), start + size
        return outputs, answer["seconds"]

    with open_page(chromium, site) as page:
        assert page.context.browser
        facts = call("open", options) if options else call("describe")
        yield facts | {"version": page.context.browser.version}, run


if __name__ == "__main__":
    serve(_browser)
