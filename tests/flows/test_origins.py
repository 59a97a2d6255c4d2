"""Whom `serve`'s server answers. tests/slow/test_serve.py asks the real one from a real browser."""

import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route, WebSocketRoute
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from onnxship.deployments.origins import OwnOriginOnly


async def greet(socket):
    await socket.accept()
    await socket.send_text("secret")


@pytest.mark.parametrize(
    ("headers", "is_answered"),
    [
        ({}, True),
        ({"Origin": "http://127.0.0.1:4200"}, True),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, True),
        ({"Host": "[::1]:4200"}, True),
        ({"Host": "Proxy.example", "Origin": "https://proxy.example"}, True),
        ({"Origin": "https://proxy.example"}, True),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, True),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, False),
        ({"Origin": "http://127.0.0.1:8888"}, False),
        ({"Origin": "https://other.example"}, False),
        ({"Origin": "null"}, False),
        ({"Host": "rebound.example:4200", "Origin": "http://rebound.example:4200"}, False),
        ({"Host": "localhost.rebound.example"}, False),
        ({"Host": "["}, False),
    ],
)
def test_only_programs_and_the_servers_own_pages_are_answered(headers, is_answered):
    routes = [Route("/", lambda request: PlainTextResponse("secret")), WebSocketRoute("/", greet)]
    client = TestClient(OwnOriginOnly(Starlette(routes=routes), ["proxy.example"]))
    headers = {"Host": "127.0.0.1:4200"} | headers
    try:
        with client.websocket_connect("/", headers=dict(headers)) as socket:
            heard = socket.receive_text()
    except WebSocketDisconnect:
        heard = None
    assert (client.get("/", headers=headers).text == "secret") == (heard == "secret") == is_answered
