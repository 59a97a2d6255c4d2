"""`onnxship serve`, as a colleague, a schedule and a training script meet it."""

import os
import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from uuid import uuid4

import pytest
import transformers
from playwright.sync_api import expect, sync_playwright

import onnxship
from support import checkpoints, nights
from support.hub import HubStandIn
from support.prefect_server import assert_reads_as_cancelled, wait_for
from support.served import QUIET, serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("project")
    checkpoints.with_own_code(
        folder / "sleeper", f"open('{folder}/sleeping', 'w').write(str(os.getpid())); time.sleep(999)"
    )
    nights.onnxship("init", cwd=folder)
    (folder / "models.yaml").write_text(
        "defaults: {variants: fp32, threads: 1}\nmodels:\n"
        f"  mood: {{source: {tiny('classifier')}, push: acme/mood-onnx}}\n"
        "  sleeper: {source: sleeper, trust_remote_code: true}\n"
    )
    return folder


@pytest.fixture(scope="module")
def stand_in():
    with HubStandIn() as hub:
        yield hub


@pytest.fixture(scope="module")
def served(project, stand_in):
    with serving(project, stand_in) as server:
        yield server


def test_the_form_starts_a_run_and_its_verdict_is_found(served, project, stand_in, tiny):
    """SCREENSHOTS names a folder for the pictures in the docs."""
    stand_in.seed("acme/sentiment", tiny("classifier"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(60_000)
        page.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), lambda route: route.abort())

        def picture(name):
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=Path(folder, name))

        page.goto(served.url.removesuffix("/api"))
        page.get_by_role("link", name="Deployments").click()
        page.get_by_role("link", name="on-demand").first.click()
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_role("menuitem", name="Custom run").click()
        page.get_by_role("textbox", name="source").fill("acme/sentiment")
        page.get_by_role("textbox", name="variants").fill("fp32,int8")
        expect(page.get_by_text("If it is empty, nothing is published")).to_be_visible()
        expect(page.get_by_role("textbox", name="push")).to_have_value("")
        page.get_by_text("Run Name").scroll_into_view_if_needed()
        picture("form.png")
        with page.expect_response("**/create_flow_run") as created:
            page.get_by_role("button", name="Submit").click()
        assert created.value.ok, created.value.text()

        (run,) = wait_for(lambda: served.flow_runs("sentiment"), 300)
        assert served.ended(run)["type"] == "COMPLETED"
        page.goto(served.url.replace("/api", f"/v2/runs/flow-run/{run['id']}"))
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("sentiment-verdict").first.click()
        page.get_by_text("agreement of logits").first.wait_for()
        page.set_viewport_size({"width": 1280, "height": 570})
        picture("verdict.png")
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 900})
            speed = page.get_by_role("listitem").filter(has_text="the speed of PyTorch").bounding_box()
            assert speed["x"] + speed["width"] <= width
    assert (project / "ONNXSHIP_OUTPUT_ROOT/sentiment/onnx/model_quantized.onnx").exists()


ANOTHER_PAGE = """async ([api, block, deployment]) => {
    const attempt = (work) => work.then((answer) => answer.text()).catch(() => "blocked");
    const start = `${api}/deployments/${deployment}/create_flow_run`;
    const body = JSON.stringify({name: "from-another-page", parameters: {source: "acme/absent"}});
    const json = {"Content-Type": "application/json"};
    await attempt(fetch(start, {method: "POST", headers: json, body}));
    // A body without a type is sent with no preflight, and Prefect reads it as JSON.
    await attempt(fetch(start, {method: "POST", mode: "no-cors", body: new Blob([body])}));
    const socket = new WebSocket(`${api.replace("http", "ws")}/events/in`);
    return Promise.all([
        attempt(fetch(`${api}/block_documents/${block}?include_secrets=true`)),
        new Promise((end) => { socket.onopen = () => end("open"); socket.onerror = () => end("blocked"); }),
    ]);
}"""


def test_another_page_can_neither_read_a_block_nor_start_a_run_and_the_ui_can(served, tmp_path):
    (tmp_path / "index.html").write_text("<title>Another page</title>")
    other = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    Thread(target=other.serve_forever, daemon=True).start()
    ui = served.url.removesuffix("/api")
    flags = [*QUIET, "--host-resolver-rules=MAP rebound.test 127.0.0.1"]
    with served.secret("canary", "hf_canary"), sync_playwright() as playwright:
        block = served.get("block_types/slug/secret/block_documents/name/canary")["id"]
        arguments = [served.url, block, served.get("deployments/name/ship-model/on-demand")["id"]]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.set_default_timeout(60_000)
        page.route(re.compile(r"^(?!http://(127\.0\.0\.1|localhost|rebound\.test):)"), lambda it: it.abort())

        for host in ("127.0.0.1", "localhost"):
            page.goto(f"http://{host}:{other.server_port}/")
            assert page.evaluate(ANOTHER_PAGE, arguments) == ["blocked", "blocked"]
        assert page.goto(ui.replace("127.0.0.1", "rebound.test")).status == 403
        read, socket = page.evaluate(ANOTHER_PAGE, [f"{page.url}api", *arguments[1:]])
        assert "hf_canary" not in read and socket == "blocked"
        assert served.flow_runs("from-another-page") == []

        page.goto(ui.replace("127.0.0.1", "localhost"))
        page.get_by_role("link", name="Deployments").click()
        page.get_by_role("link", name="on-demand").first.click()
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_role("menuitem", name="Custom run").click()
        page.get_by_role("textbox", name="source").fill("acme/absent")
        with page.expect_response("**/create_flow_run") as created:
            page.get_by_role("button", name="Submit").click()
        assert "acme/absent" in served.ended(created.value.json())["message"]

        # The same script succeeds in the server's own page, so it was the origin that stopped it.
        read, socket = page.evaluate(
            ANOTHER_PAGE, [ui.replace("127.0.0.1", "localhost") + "/api", block, uuid4().hex]
        )
        assert "hf_canary" in read and socket == "open"
    other.shutdown()


def test_an_event_releases_a_model_and_the_rollback_deployment_takes_it_back(
    served, stand_in, tiny, tmp_path, monkeypatch
):
    stand_in.connect(monkeypatch, tmp_path / "hf")
    older = nights.night(
        tiny("classifier"), out=tmp_path / "out", push="acme/mood-onnx", variants="fp32", max_samples=999
    )

    served.emit("onnxship.training.finished", f"training.{uuid4()}", model="mood")

    (run,) = wait_for(lambda: served.runs_of("nightly/after-training"))
    assert served.ended(run)["message"] == "1 rebuilt." and len(stand_in.repos["acme/mood-onnx"].commits) == 2
    run = served.start("rollback/rollback", repo="acme/mood-onnx")
    assert served.ended(run)["type"] == "COMPLETED"
    assert older.published.tag in served.artifacts(run)["acme-mood-onnx-rollback"]["data"]


def test_an_event_for_an_unknown_model_is_a_red_run(served):
    served.emit("onnxship.training.finished", f"training.{uuid4()}", model="moood")
    (event,) = wait_for(lambda: served.events("onnxship.nightly.failed"), 300)
    assert "Did you mean 'mood'?" in event["payload"]["summary"]


def test_a_training_script_hands_a_live_model_off(served, project, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny("classifier"))
    with pytest.raises(onnxship.BadInput, match="needs a Prefect server"):
        onnxship.ship(tiny("classifier"), deployment="ship-model/on-demand")
    monkeypatch.setenv("PREFECT_API_URL", served.url)
    with pytest.raises(onnxship.BadInput, match="no deployment 'on-demand'"):
        onnxship.ship(tiny("classifier"), deployment="on-demand")

    handed = onnxship.ship(
        model, checkpoints.tokenizer(), deployment="ship-model/on-demand", out="live", variants="fp32"
    )

    run = {"id": handed.flow_run_id}
    assert served.state(run)["type"] in ("SCHEDULED", "PENDING") and str(handed.flow_run_id) in handed.url
    assert served.ended(run)["type"] == "COMPLETED"
    assert (project / "ONNXSHIP_OUTPUT_ROOT/live/onnx/model.onnx").exists()


def test_cancel_stops_the_work(served, project):
    run = served.start("nightly/nightly", models="sleeper")
    pid = wait_for(lambda: (project / "sleeping").exists() and (project / "sleeping").read_text(), 300)
    served.cancel(run)
    assert served.ended(run)["type"] == "CANCELLED" and wait_for(lambda: not Path("/proc", pid).exists())
    (model,) = served.subflows(run)
    assert served.ended(model)["type"] == "CANCELLED"
    assert_reads_as_cancelled(served, model)
