from onnxship.data import builtin
from onnxship.gate.judge import Change
from onnxship.release.pages import html_report
from support.pages import MARKUP, Page
from support.steps import Steps, contents, write_rows


def test_the_users_text_stays_text_and_nothing_is_fetched(tiny, tmp_path):
    manifest = Steps.of(tiny("classifier"), out=tmp_path / "out").release().manifest
    manifest.source.name, manifest.graphs[0].report = MARKUP, {MARKUP: MARKUP}
    change = Change(where=MARKUP, raw={"text": MARKUP}, before=MARKUP, after=MARKUP)

    page = Page(html_report(manifest, {"onnx/model.onnx": [change]}))

    assert page.text.count(MARKUP) == 8 and "circle" in page.tags
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href"}
    tried = [trial.name for trial in manifest.verdicts[1].recipe.search.trials]
    assert tried and all(name in page.text for name in tried)
    assert "phones" in page.text and "evidence is weak" in page.text


def test_changed_rows_are_shown_locally_and_not_published(tiny, tmp_path):
    rows = [{"text": f"{text} confidential"} for text in builtin.sentences()]
    anything = dict.fromkeys(("agreement", "minority_agreement"), 0)
    data = write_rows(tmp_path / "secret.jsonl", rows)
    steps = Steps.of(tiny("tagger"), data=data, variants="q4", budget=anything, out=tmp_path / "out")

    folder = (release := steps.release()).folder

    change = steps.verified.changes["onnx/model_q4.onnx"][0]
    local = Page(release.report.read_text()).text
    assert change.before != change.after and all(
        part in local for part in (change.raw["text"], change.before)
    )
    assert "report.html" in contents(folder)
    assert not any(
        word in content
        for content in contents(folder).values()
        for word in (b"confidential", b"secret.jsonl")
    )


def test_a_later_run_leaves_a_runs_report_as_it_was(tiny, tmp_path):
    steps = Steps.of(tiny("classifier"), out=tmp_path / "out")
    first = steps.release(int8=4).report
    page = first.read_text()

    second = steps.release(int8=5).report

    assert first.read_text() == page and "2.50x the speed" in page and "2.00x the speed" in second.read_text()


def test_a_report_without_data_counts_the_changed_answers_of_built_in_samples(tiny, tmp_path):
    steps = Steps.of(tiny("classifier"), out=tmp_path / "out")
    release, file = steps.release(int8=4), "onnx/model_quantized.onnx"
    changed, rows = len(steps.verified.changes[file]), release.manifest.evidence.held_out

    for report in (release.report, release.folder / "report.html"):
        text = Page(report.read_text()).text
        assert f"In {file}, {changed} of {rows} answers changed, on built-in samples." in text
        assert "your data" not in text and "your rows" not in text
