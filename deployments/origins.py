"""Keeping other web pages away from a server on loopback, which has no password.

Prefect's own settings cannot do this. CORS does not apply to WebSockets, a page can still post a body
without a content type, and Prefect never checks `Host`, so a domain that resolves to 127.0.0.1 (DNS
rebinding) counts as the same origin and may even fetch a CSRF token.
"""

from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

LOOPBACK = ("127.0.0.1", "localhost", "::1")
REFUSAL = (
    "This server answers only its own pages and programs on its machine. If you reach it by another "
    "name, such as a proxy's, start it with: onnxship serve --allow NAME"
)


@dataclass(frozen=True)
class OwnOriginOnly:
    """ASGI middleware. It goes by the headers that a browser sets and a page cannot."""

    app: ASGIApp
    allowed: Collection[str] = ()
    """Other host names under which the server, and so its UI, is reached."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._admits(Headers(scope=scope)):
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await PlainTextResponse(REFUSAL, status_code=403)(scope, receive, send)

    def _admits(self, headers: Headers) -> bool:
        host = headers.get("host", "")
        if host_name(host) not in (*LOOPBACK, *self.allowed):
            return False
        if origin := headers.get("origin"):
            return origin == f"http://{host}" or host_name(origin) in self.allowed
        # Frames, scripts and images are fetched without an origin. Another page may only link to us.
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        return not is_foreign or headers.get("sec-fetch-dest") == "document"


def host_name(address: str) -> str | None:
    """The host in a URL or a `Host` header, in lower case and without the port."""
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname
    except ValueError:
        return None
