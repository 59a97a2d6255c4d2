"""The report of a pass and of a miss in a real browser, as axe-core sees it."""

import pytest

from onnxship.data import builtin
from onnxship.runtimes.browser.page import find_chromium, open_page
from support.consumers import run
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

    with open_page(find_chromium(), {"report.html": release.report}) as page:
        page.goto(page.url.replace("index.html", "report.html"))
        page.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
        page.evaluate(axe)
        for width, scheme in ((1280, "light"), (360, "light"), (360, "dark")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            found = page.evaluate("axe.run()")
            assert [it["help"] for it in found["violations"]] == []
            assert "color-contrast" in [it["id"] for it in found["passes"]]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
