"""The report of a pass and of a miss, and the status page, as axe-core sees them in Chromium."""

from datetime import UTC, datetime

import pytest

from onnxship.data import builtin
from onnxship.runtimes.browser.page import find_chromium, open_page
from onnxship.status.board import Board
from onnxship.status.record import Night
from onnxship.status.survey import survey
from support.consumers import run
from support.histories import catalog_of, manifest_of, put, roll_back, write_release
from support.pages import MARKUP
from support.steps import Steps, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def axe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("axe")
    run("npm", "install", "--ignore-scripts", "--no-audit", "--prefix", folder, "axe-core@4")
    return (folder / "node_modules/axe-core/axe.min.js").read_text()


@pytest.mark.parametrize(
    ("model", "budget"),
    [("sentence_encoder", {}), ("classifier", {"relative_error": 0})],
    ids=["pass", "miss"],
)
def test_the_report_is_accessible_and_fits_a_phone(model, budget, axe, tiny, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"text": text} for text in builtin.sentences()])
    release = Steps.of(tiny(model), data=data, budget=budget, out=tmp_path / "out").release(int8=5)
    assert release.manifest.verdicts[1].released != bool(budget)

    assert_accessible(release.report, axe)


def test_the_status_page_is_accessible_and_fits_a_phone(axe, hub, tmp_path):
    long_name = "a_model_whose_name_has_no_place_to_break" * 2
    catalog = catalog_of(tmp_path, busy="acme/busy", gone="acme/gone", **{long_name: None})
    for day in range(8):
        put("acme/busy", manifest_of(day, cpu=f"CPU {day % 2}", rows=str(day > 2)))
    roll_back("acme/busy")
    write_release(tmp_path / "releases" / long_name, manifest_of(0))
    failed = Night(status="failed", detail=f"{MARKUP}\n{'x' * 200}", ended=datetime.now(UTC), run="/runs")
    Board(catalog).add_nights({"busy": failed})
    assert_accessible(survey(catalog).page, axe)


def assert_accessible(path, axe):
    with open_page(find_chromium(), {"shown.html": path}) as page:
        page.goto(page.url.replace("index.html", "shown.html"))
        # Rows out of sight are not laid out, and axe would pass over them.
        page.add_style_tag(content="article { content-visibility: visible !important }")
        page.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
        page.evaluate(axe)
        for width, scheme in ((1280, "light"), (1280, "dark"), (360, "light"), (360, "dark")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            found = page.evaluate("axe.run()")
            assert [it["help"] for it in found["violations"]] == []
            assert "color-contrast" in [it["id"] for it in found["passes"]]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
