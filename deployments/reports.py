"""The folder of local reports, served beside Prefect's UI, which drops links to files."""

from base64 import b64encode
from hmac import compare_digest
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from onnxship.core.prune import DAYS_OF_LOGS

ADDRESS = "/reports"
"""Without a host, so that a link works through a tunnel or a proxy too."""
HEADERS = {
    # A script on this origin could read the server's blocks.
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "private, no-cache",
}


class Reports(StaticFiles):
    """They quote the user's rows, so they need the server's `user:password` if it has one."""

    def __init__(self, folder: Path, password: str | None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(directory=folder)
        self._authorization = None if password is None else b"Basic " + b64encode(password.encode())

    async def get_response(self, path: str, scope: Scope) -> Response:
        given = Headers(scope=scope).get("authorization", "").encode()
        if self._authorization and not compare_digest(given, self._authorization):
            challenge = {"WWW-Authenticate": 'Basic realm="onnxship", charset="UTF-8"'}
            return PlainTextResponse("Give the Prefect server's user and password.", 401, challenge)
        if not self.lookup_path(path)[1]:
            return PlainTextResponse(f"There is no such report. They are kept for {DAYS_OF_LOGS} days.", 404)
        response = await super().get_response(path, scope)
        response.headers.update(HEADERS)
        return response
