"""The process of `serve`'s server: what `prefect server start` runs, behind the check of origins.

Its arguments are the host, the port and any names given to `--allow`.
"""

import sys

import uvicorn
from prefect.server.api.server import create_app
from prefect.settings import get_current_settings

from onnxship.deployments.origins import OwnOriginOnly


def main(host: str, port: str, *allowed: str) -> None:
    settings = get_current_settings().server
    uvicorn.run(
        OwnOriginOnly(create_app(final=True), allowed),
        host=host,
        port=int(port),
        timeout_keep_alive=settings.api.keepalive_timeout,
        ws_ping_interval=settings.api.websocket_ping_interval,
        ws_ping_timeout=settings.api.websocket_ping_timeout,
        log_level=settings.logging_level.lower(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
