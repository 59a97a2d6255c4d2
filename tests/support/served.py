"""`onnxship serve` in a project's folder, and its UI in Chromium."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from support import nights
from support.prefect_server import Server, free_port, kill_tree, processes_of, wait_for

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def serving(project, hub):
    port, log = free_port(), project / "serve.log"
    environment = os.environ | hub.environment()
    environment |= {name: str(project / name) for name in ("PREFECT_HOME", "HF_HOME", "ONNXSHIP_OUTPUT_ROOT")}
    with log.open("w") as output:
        options = {"cwd": project, "env": environment, "stdout": output, "stderr": output}
        process = subprocess.Popen(nights.command("serve", "--port", port), start_new_session=True, **options)
    try:
        wait_for(lambda: process.poll() is not None or "Stop with Ctrl-C" in log.read_text(), 400)
        assert process.poll() is None, log.read_text()
        yield Server(f"http://127.0.0.1:{port}/api")
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(120) == 0 and wait_for(lambda: not processes_of(process.pid))
    finally:
        kill_tree(process)


@dataclass
class Ui:
    server: Server
    page: Page

    def submit(self, deployment, **fields):
        """Fill in the deployment's form, and give the run once it has ended."""
        self._open(f"deployments/deployment/{self.server.get(f'deployments/name/{deployment}')['id']}")
        self.page.get_by_role("button", name="Run", exact=True).click()
        self.page.get_by_role("menuitem", name="Custom run").click()
        for name, value in fields.items():
            self.page.get_by_role("textbox", name=re.compile(rf"^{name}\b", re.IGNORECASE)).fill(str(value))
        with self.page.expect_response("**/create_flow_run") as created:
            self.page.get_by_role("button", name="Submit").click()
        run = created.value.json()
        self.page.goto("about:blank")  # The UI polls, which takes a core from the run.
        return run | {"state": self.server.ended(run)}

    def artifact(self, run, key, ending):
        """The text of a run's artifact, once the page shows its `ending`."""
        self._open(f"artifacts/artifact/{self.server.artifacts(run)[key]['id']}")
        return self.text_with(ending)

    def log(self, run, ending):
        self._open(f"runs/flow-run/{run['id']}")
        self.page.get_by_role("tab", name="Logs").click()
        return self.text_with(ending)

    def text_with(self, words):
        self.page.get_by_text(words).filter(visible=True).first.wait_for()
        return self.page.locator("body").inner_text()

    def picture(self, name):
        """SCREENSHOTS names a folder for them."""
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{name}.png"))

    def _open(self, path):
        self.page.goto(self.server.url.replace("/api", f"/v2/{path}"))


@contextmanager
def ui_of(server, height=900):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": height})
        page.set_default_timeout(60_000)
        page.context.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), lambda route: route.abort())
        yield Ui(server, page)
