"""The process between a `RemoteSession` and `session.js`. Tensors travel as raw bytes, over loopback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxship.runtimes.browser.page import Site, open_page
from onnxship.runtimes.worker import Opened, Packed, serve

CALL = "async ([name, argument]) => (await import('./session.js')).call(name, argument)"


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
        answer = call(
            "run", [[name, dtype, list(shape), len(data)] for name, (dtype, shape, data) in feed.items()]
        )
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
