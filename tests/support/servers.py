"""A real S3 server and a real MLflow server on the loopback interface, and a relay to put faults between."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version

import psutil

from support.hub_routes import Reply
from support.prefect_server import wait_for

HOST, BUCKET = "127.0.0.1", "models"
KEY_ID, SECRET_KEY = "made-up-key-id", "made-up/secret+key"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def forward(port, method, path, headers=None, body=b""):
    connection = http.client.HTTPConnection(HOST, port, timeout=120)
    try:
        connection.request(method, path, body, headers or {})
        answer = connection.getresponse()
        kept = {key: it for key, it in answer.getheaders() if key.lower() != "transfer-encoding"}
        return Reply(answer.read(), answer.status, kept)
    finally:
        connection.close()


@contextmanager
def serving(command, folder, port, health, **environment):
    def is_up():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(OSError):
            return forward(port, "GET", health).status == 200

    with (folder / "log").open("w") as log:
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=log, env=os.environ | environment)
    try:
        wait_for(is_up, 180)
        yield
    finally:
        for each in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


@contextmanager
def seaweedfs(folder):
    """Gives its port. Unless `weed` is installed, it comes from conda-forge."""
    if not (weed := shutil.which("weed")):
        subprocess.run(
            ["micromamba", "create", "-yqp", folder / "env", "-c", "conda-forge", "seaweedfs"], check=True
        )
        weed = folder / "env/bin/weed"
    keys = [{"accessKey": KEY_ID, "secretKey": SECRET_KEY}]
    identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"]
    command += [
        "-s3",
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=256",
        "-volume.max=20",
    ]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with serving(command, folder, ports["s3.port"], "/healthz"):
        shell = [weed, "shell", f"-master={HOST}:{ports['master.port']}.{ports['master.port.grpc']}"]
        subprocess.run(shell, input=f"s3.bucket.create -name {BUCKET}\n", text=True, check=True, timeout=120)
        yield ports["s3.port"]


@contextmanager
def mlflow_server(folder):
    """Gives its port. It runs in `folder`/env, which has no onnxship, so that releases can be tried there."""
    uv, python = [sys.executable, "-m", "uv", "--quiet"], folder / "env/bin/python"
    packages = [f"mlflow=={version('mlflow-skinny')}", "onnxruntime"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder / "env"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, *packages], check=True)
    (port,) = free_ports(1)
    command = [python, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", "sqlite:///mlflow.db"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with serving(command, folder, port, "/health", **quiet):
        yield port


@contextmanager
def relay(respond):
    """Gives its address. `respond(method, path, headers, body)` gives a reply, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def serve(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if reply := respond(self.command, self.path, dict(self.headers), body):
                with suppress(ConnectionError):  # The client may have been killed.
                    self.send_response_only(reply.status)
                    for name, value in reply.headers.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(reply.body)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()
