"""What runs show in Prefect's UI, read in Chromium. Every run is started from its form."""

import re
import shutil
from types import SimpleNamespace

import pytest

from support import nights
from support.graded import Graded
from support.hub import HubStandIn
from support.prefect_server import wait_for
from support.served import serving, ui_of

pytestmark = pytest.mark.slow

REPO = "acme/mood-onnx"
PRESENT_CLAIMS = re.compile(r"Live\b|\bis live|live release|\bstands\b")


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny):
    """A model is live. Its checkpoint has since been retrained for the worse, with another label."""
    folder = tmp_path_factory.mktemp("project")
    graded = Graded(tiny("classifier"), folder)
    options = {"data": str(graded.rows), "push": REPO}
    with HubStandIn() as hub, pytest.MonkeyPatch.context() as patch:
        hub.connect(patch, folder / "hf")
        source = shutil.copytree(graded.good, folder / "mood")
        live = nights.night(source, out=folder / "elsewhere", variants="fp32", **options)
        config = nights.retrain(source, factor=1e-3) / "config.json"
        config.write_text(config.read_text().replace("positive", "glad"))
        nights.write_catalog(folder, {"mood": source}, **options)
        yield SimpleNamespace(folder=folder, hub=hub, tag=live.published.tag)


@pytest.fixture(scope="module")
def ui(project):
    with serving(project.folder, project.hub) as server, ui_of(server, height=1600) as ui:
        yield ui


@pytest.fixture(scope="module")
def runs(ui):
    """A night that stops, one that follows its advice, one with nothing to do, and a rollback."""
    stopped = ui.submit("nightly/nightly")
    advice = re.search(r"--allow [a-z,]+", ui.server.subflows(stopped)[0]["state"]["message"])[0]
    allowed = ui.submit("nightly/nightly", allow=advice)
    idle = ui.submit("nightly/nightly")
    rollback = ui.submit("rollback/rollback", repo=REPO)
    return SimpleNamespace(stopped=stopped, advice=advice, allowed=allowed, idle=idle, rollback=rollback)


@pytest.fixture(scope="module")
def builds(ui, tiny):
    """Without data and into one folder: a refusal, the run that follows its advice, and one more."""
    form = {"source": tiny("classifier"), "variants": "fp32,int8", "options": "--threads 1"}
    refused = ui.submit("ship-model/on-demand", **form, budget="relative_error = 0")
    advice = re.search(r"(--budget .*) allows this much", refused["state"]["message"])[1]
    first = ui.submit("ship-model/on-demand", **form, budget=advice)
    second = ui.submit("ship-model/on-demand", **form | {"variants": "fp32"}, budget="agreement = 0.97")
    return SimpleNamespace(refused=refused, advice=advice, first=first, second=second)


def assert_log_ends_with(ui, run, *words):
    """The last entry comes after the run's final state."""
    wait_for(
        lambda: "Finished in state" in str(ui.server.logs(run)[-2:-1]) and words[0] in ui.server.logs(run)[-1]
    )
    shown = ui.log(run, words[0])
    last = shown.rpartition("Finished in state")[2].partition("\n")[2]
    assert all(it in last for it in words), shown
    assert "Traceback" not in shown and "unexpected" not in shown.lower()


def test_a_failed_night_shows_the_failure_and_the_release_that_stayed_live(ui, runs, project):
    (model,) = ui.server.subflows(runs.stopped)
    for run, key in ((runs.stopped, "nightly-summary"), (model, "mood-verdict")):
        shown = ui.artifact(run, key, "The labels changed")
        ui.picture(f"stopped-{key}")
        assert f"As of this run, {REPO} had {project.tag} live" in shown and "No release" not in shown
    assert_log_ends_with(ui, runs.stopped, "The labels changed", runs.advice)
    ui.picture("stopped-log")


def test_the_advice_to_allow_works_in_the_nightly_form_and_the_summary_shows_the_fall(ui, runs):
    assert runs.advice == "--allow labels,metric"
    assert runs.allowed["state"]["message"] == "1 rebuilt. Worse on the labels: mood."
    ui.artifact(runs.allowed, "nightly-summary", "Against the checkpoint")
    ui.picture("fall")
    cell = ui.page.get_by_role(
        "cell", name=re.compile(r"^accuracy \d\d\.\d\d% \(was 100\.00%\)$")
    ).bounding_box()
    assert cell["x"] + cell["width"] <= ui.page.viewport_size["width"]


def test_after_a_rollback_no_earlier_run_claims_to_be_live(ui, runs):
    """An artifact's page has its run's last message too."""
    assert runs.rollback["state"]["type"] == "COMPLETED" and runs.idle["state"]["message"] == "1 unchanged."
    for night in (runs.allowed, runs.idle):
        (model,) = ui.server.subflows(night)
        pages = [
            ui.artifact(night, "nightly-summary", "Against the checkpoint"),
            ui.artifact(model, "mood-verdict", "Good to know"),
        ]
        assert [PRESENT_CLAIMS.findall(page) for page in pages] == [[], []]
        assert "As of this run" in pages[-1]
    ui.picture("rolled-back-verdict")


def test_a_source_that_does_not_exist_ends_the_log_with_the_cause_and_names_what_is_live(ui, runs, project):
    run = ui.submit("ship-model/on-demand", source=project.folder / "absent", push=REPO)
    assert_log_ends_with(ui, run, "There is no folder", f"{REPO} had {project.tag} live")
    ui.picture("absent-log")
    assert f"{REPO} had {project.tag} live" in ui.artifact(run, "absent-verdict", "No new release of absent")
    ui.picture("absent-verdict")


def test_a_refusal_ends_the_log_with_advice_that_the_budget_field_takes(ui, builds):
    assert_log_ends_with(ui, builds.refused, "The gate refused", builds.advice)
    ui.picture("refused-log")
    assert builds.advice in ui.artifact(builds.refused, "classifier-verdict", "did not pass.")
    ui.picture("refused-verdict")
    assert builds.first["state"]["type"] == builds.second["state"]["type"] == "COMPLETED"


def test_each_run_opens_its_own_report_which_counts_the_changed_answers(ui, builds):
    def report(run):
        ui.artifact(run, "classifier-verdict", "Good to know")
        ui.picture("built-verdict")
        ui.page.get_by_role("link", name="This run's report").click()
        return ui.text_with("Rows whose answer changed")

    second, first = report(builds.second), report(builds.first)
    ui.picture("report")

    assert "model_quantized.onnx" in first and "model_quantized.onnx" not in second
    assert re.search(r"model_quantized.onnx, \d+ of \d+ answers changed, on built-in samples", first)
    assert "your data" not in first
