"""The process of `serve`'s server: that of `prefect server start` and the reports, behind the origin check.

Its arguments are the host, the port and any names given to `--allow`.
"""

import sys

import uvicorn
from prefect.server.api.server import create_app
from prefect.settings import get_current_settings
from starlette.routing import Mount

from onnxship.core.home import reports_folder
from onnxship.deployments.origins import OwnOriginOnly
from onnxship.deployments.reports import ADDRESS, Reports


def main(host: str, port: str, *allowed: str) -> None:
    settings = get_current_settings().server
    app, password = create_app(final=True), settings.api.auth_string
    reports = Reports(reports_folder(), None if password is None else password.get_secret_value())
    app.routes.insert(0, Mount(ADDRESS, reports))  # Prefect's UI takes every path that is left.
    uvicorn.run(
        OwnOriginOnly(app, allowed),
        host=host,
        port=int(port),
        timeout_keep_alive=settings.api.keepalive_timeout,
        ws_ping_interval=settings.api.websocket_ping_interval,
        ws_ping_timeout=settings.api.websocket_ping_timeout,
        log_level=settings.logging_level.lower(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
